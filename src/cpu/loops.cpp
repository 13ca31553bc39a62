#include "cpu/loops.h"

#include "cpu/refine.h"
#include "numerics/hadamard.h"
#include "numerics/prologue.h"

namespace pdlq::cpu {
namespace {

void load(Type type, const uint8_t* from, int count, float* values) {
  prefetch_ahead(from, count * size_of(type));
  with_type(type, [=](auto input) {
    for (ptrdiff_t i = 0; i < count; ++i) values[i] = input.value(from, i);
  });
}

void store(Type type, const float* values, int count, uint8_t* to) {
  with_type(type, [=](auto output) {
    for (ptrdiff_t i = 0; i < count; ++i) output.set(to, i, values[i]);
  });
}

void activate(Prologue prologue, const Gate* gate, float* values, const float* second, int count) {
  with_prologue(prologue, [=]<class Policy>(Policy) {
    if constexpr (Policy::kTraits.takes_gate) {
      if (gate != nullptr) {
        const Gate shape = *gate;
        for (int i = 0; i < count; ++i) values[i] = Policy::activate(values[i], second[i], shape);
        return;
      }
    }
    if constexpr (Policy::kTraits.activates) {
      for (int i = 0; i < count; ++i) values[i] = Policy::activate(values[i], second[i]);
    }
  });
}

void differentiate(Prologue prologue, bool of_second, float* values, const float* second, const float* grad,
                   int count) {
  with_prologue(prologue, [=]<class Policy>(Policy) {
    if constexpr (Policy::kTraits.differentiates) {
      for (int i = 0; i < count; ++i) values[i] = Policy::gradient(values[i], second[i], grad[i], of_second);
    }
  });
}

void add(float* values, const float* second, int count) {
  for (int i = 0; i < count; ++i) values[i] += second[i];
}

void apply_norm(float* values, const float* second, int count, float inverse) {
  for (int i = 0; i < count; ++i) values[i] = normalize(values[i], inverse, second[i]);
}

void add_squares(const float* values, int runs, float* sums) {
  for (ptrdiff_t run = 0; run < runs; ++run) {
    float sum = sums[run];
    for (int i = 0; i < kSumRun; ++i) sum = add_square(sum, values[run * kSumRun + i]);
    sums[run] = sum;
  }
}

void decode(Element element, const uint8_t* codes, int count, float* values) {
  with_encoding(element, [=](auto encoding) {
    using Encoding = decltype(encoding);
    for (ptrdiff_t i = 0; i < code_bytes(Encoding::kElement, count); ++i) {
      if constexpr (Encoding::kBits == 8) {
        values[i] = Encoding::decode(codes[i]);
      } else {
        values[2 * i] = Encoding::decode(codes[i] & 0xFU);
        values[2 * i + 1] = Encoding::decode(codes[i] >> 4U);
      }
    }
  });
}

void rescale(Type type, float* values, int count, float zero, float scale, float global_scale) {
  for (int i = 0; i < count; ++i) values[i] = saturate(type, (values[i] - zero) * scale * global_scale);
}

// In bands, since a column of the whole square falls into too few cache sets.
void transpose(const float* from, float* to) {
  constexpr int kBand = 16;
  for (int row = 0; row < kSquare; row += kBand) {
    for (int col = 0; col < kSquare; ++col) {
      for (int r = row; r < row + kBand; ++r) to[col * kSquare + r] = from[r * kSquare + col];
    }
  }
}

void transform_columns(float* values) {
  for (int top = 0; top < kSquare; top += kHadamardRun, values += ptrdiff_t{kHadamardRun} * kSquare) {
    for (size_t col = 0; col < kSquare; ++col) {
      std::array<float, kHadamardRun> run;
      PDLQ_UNROLL
      for (size_t i = 0; i < run.size(); ++i) run[i] = values[i * kSquare + col];
      hadamard(run);
      PDLQ_UNROLL
      for (size_t i = 0; i < run.size(); ++i) values[i * kSquare + col] = rounded_to(Type::kBf16, run[i]);
    }
  }
}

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
constexpr Loops kLoops = {
    For<load>::run,          For<store>::run,          For<activate>::run,    For<differentiate>::run,
    For<add>::run,           For<apply_norm>::run,     For<add_squares>::run, For<measure>::run,
    For<measure_range>::run, For<measure_errors>::run, For<dither>::run,      For<encode>::run,
    For<decode>::run,        For<rescale>::run,        For<transpose>::run,   For<transform_columns>::run};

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
