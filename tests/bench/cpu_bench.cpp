// pdlq_cpu_bench: the CPU backend's 1x128 beside memcpy, on one thread and on all.
#include <fmt/format.h>

#include <cstring>
#include <random>
#include <thread>

#include "common.h"

namespace pdlq::bench {
namespace {

constexpr size_t kRows = 32768;
constexpr size_t kCols = 7168;
constexpr size_t kValues = kRows * kCols;
constexpr size_t kSamples = 7;

// Repeats a block of rows, so that the bytes can be checked against that block quantized alone.
constexpr size_t kBlockRows = 8;

double memcpy_speed(const std::vector<uint16_t>& from, size_t threads) {
  std::vector<uint16_t> to(from.size());
  const size_t part = from.size() / threads;
  const double time = median_of(kSamples, [&] {
    return wall_us([&] {
      std::vector<std::jthread> workers;
      workers.reserve(threads);
      for (size_t thread = 0; thread < threads; ++thread) {
        workers.emplace_back(
            [&, thread] { std::memcpy(&to[thread * part], &from[thread * part], part * sizeof from[0]); });
      }
    });
  });
  return static_cast<double>(2 * threads * part * sizeof from[0]) / time / 1e3;
}

double quantize_speed(const std::vector<uint16_t>& input, size_t threads) {
  const auto context = make_context({.cpu_threads = static_cast<int32_t>(threads)});
  const auto recipe = make_recipe({});
  std::vector<float> scales(kValues / 128);
  const auto quantize = [&](std::vector<uint8_t>& codes) {
    const pdlq_tensor tensor = {.recipe = recipe.get(),
                                .input = input.data(),
                                .input_type = PDLQ_TYPE_BF16,
                                .rows = static_cast<int64_t>(codes.size() / kCols),
                                .cols = kCols,
                                .codes = codes.data(),
                                .scales = scales.data()};
    require(pdlq_quantize_group(context.get(), &tensor, 1, sizeof tensor, nullptr, 0));
  };
  std::vector<uint8_t> codes(kValues);
  const double time = median_of(kSamples, [&] { return wall_us([&] { quantize(codes); }); });
  std::vector<uint8_t> block(kBlockRows * kCols);
  quantize(block);
  for (size_t at = 0; at < kValues; at += block.size()) {
    if (std::memcmp(&codes[at], block.data(), block.size()) != 0)
      throw std::runtime_error("the timed codes are wrong");
  }
  return 3.0 * kValues / time / 1e3;
}

void run() {
  std::mt19937 random(std::random_device{}());
  std::vector<uint16_t> input(kValues);
  for (size_t at = 0; at < kValues; ++at) {
    constexpr size_t kPeriod = kBlockRows * kCols;
    input[at] = at < kPeriod ? static_cast<uint16_t>((random() & 0x83FFU) | 0x3C00U) : input[at - kPeriod];
  }
  fmt::print("[{}, {}] bf16, 1x128; GB/s read and written\nthreads  pdlquant  memcpy  ratio\n", kRows, kCols);
  for (const size_t threads : {size_t{1}, size_t{std::max(std::thread::hardware_concurrency(), 1U)}}) {
    const double ours = quantize_speed(input, threads);
    const double copying = memcpy_speed(input, threads);
    fmt::print("{:7}{:10.1f}{:8.1f}{:7.2f}\n", threads, ours, copying, ours / copying);
  }
}

}  // namespace
}  // namespace pdlq::bench

int main() {
  try {
    pdlq::bench::run();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "pdlq_cpu_bench: %s\n", error.what()));
    return 1;
  }
}
