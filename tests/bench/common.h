// Handles and clocks for the benchmarks.
#pragma once

#include <pdlquant/pdlquant.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <stdexcept>
#include <vector>

namespace pdlq::bench {

inline void require(pdlq_status status) {
  if (status != PDLQ_OK) throw std::runtime_error(pdlq_last_error());
}

inline std::shared_ptr<pdlq_context> make_context(const pdlq_context_options& options) {
  pdlq_context* context = nullptr;
  require(pdlq_context_create(&options, sizeof options, &context));
  return {context, pdlq_context_destroy};
}

inline std::shared_ptr<pdlq_recipe> make_recipe(const pdlq_recipe_options& options) {
  pdlq_recipe* recipe = nullptr;
  require(pdlq_recipe_create(&options, sizeof options, &recipe));
  return {recipe, pdlq_recipe_destroy};
}

template <class Work>
double wall_us(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

// After one sample that is thrown away.
template <class Sample>
double median_of(size_t count, Sample sample) {
  sample();
  std::vector<double> samples(count);
  std::ranges::generate(samples, sample);
  std::ranges::sort(samples);
  return samples[count / 2];
}

}  // namespace pdlq::bench
