#include "cpu/loops.h"

#include "cpu/decode.h"
#include "cpu/encode.h"
#include "cpu/measure.h"
#include "cpu/prologues.h"
#include "cpu/search.h"
#include "cpu/squares.h"

namespace pdlq::cpu {
namespace {

// Each of these inlines a loop into a function for its own instruction set.
template <auto kLoop>
struct Baseline {
  template <class... Argument>
  [[gnu::flatten]] static auto run(Argument... arguments) {
    return kLoop(arguments...);
  }
};

#ifdef __x86_64__
template <auto kLoop>
struct Avx2 {
  template <class... Argument>
  [[gnu::flatten, gnu::target("avx2,fma")]] static auto run(Argument... arguments) {
    return kLoop(arguments...);
  }
};

template <auto kLoop>
struct Avx512 {
  template <class... Argument>
  [[gnu::flatten, gnu::target("avx512f,avx512bw,avx512vl,avx512dq,fma")]] static auto run(
      Argument... arguments) {
    return kLoop(arguments...);
  }
};
#endif

template <template <auto> class For>
constexpr Loops kLoops = {For<load>::run,
                          For<store>::run,
                          For<activate>::run,
                          For<differentiate>::run,
                          For<add>::run,
                          For<add_squares>::run,
                          For<find_norms>::run,
                          For<normalize_rows>::run,
                          For<measure>::run,
                          For<measure_range>::run,
                          For<find_scales>::run,
                          For<search>::run,
                          For<encode>::run,
                          For<encode_any>::run,
                          For<decode>::run,
                          For<transpose>::run,
                          For<transform_columns>::run};

}  // namespace

Isa best_isa() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kBaseline;
  const bool wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                    __builtin_cpu_supports("avx512dq");
  return wide ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kBaseline;
#endif
}

const Loops& loops_for([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa == Isa::kAvx512) return kLoops<Avx512>;
  if (isa == Isa::kAvx2) return kLoops<Avx2>;
#endif
  return kLoops<Baseline>;
}

}  // namespace pdlq::cpu
