#include "cpu/loops.h"

#include <type_traits>

#include "numerics/prologue.h"

namespace pdlq::cpu {
namespace {

// Calls `visit` with the type as a constant, and a zero of the integer that holds its bits.
template <class Visitor>
void with_type(Type type, Visitor visit) {
  if (type == Type::kBf16) return visit(std::integral_constant<Type, Type::kBf16>{}, uint16_t{});
  if (type == Type::kFp16) return visit(std::integral_constant<Type, Type::kFp16>{}, uint16_t{});
  visit(std::integral_constant<Type, Type::kFp32>{}, uint32_t{});
}

void load(Type type, const uint8_t* from, int count, float* values) {
  // The processor's own prefetcher stops at each page, and rests while the other loops run.
  constexpr uintptr_t kAhead = 2048;
  constexpr int kLine = 64;
  for (int at = 0; at < count * size_of(type); at += kLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from + at) +
                                                     kAhead));  // NOLINT(performance-no-int-to-ptr)
  }
  with_type(type, [=](auto constant, auto bits) {
    for (ptrdiff_t i = 0; i < count; ++i) {
      std::memcpy(&bits, from + i * size_of(constant), sizeof bits);
      values[i] = widen(constant, bits);
    }
  });
}

void store(Type type, const float* values, int count, uint8_t* to) {
  with_type(type, [=](auto constant, auto bits) {
    for (ptrdiff_t i = 0; i < count; ++i) {
      bits = static_cast<decltype(bits)>(narrow(constant, values[i]));
      std::memcpy(to + i * size_of(constant), &bits, sizeof bits);
    }
  });
}

void apply_swiglu(float* values, const float* second, int count) {
  for (int i = 0; i < count; ++i) values[i] = swiglu(values[i], second[i]);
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

void measure(float* values, int blocks, int width, bool saturates, Magnitude* amaxes) {
  for (int block = 0; block < blocks; ++block, values += width) {
    Magnitude amax = 0;
    for (int i = 0; i < width; ++i) amax = at_least(amax, magnitude(values[i]));
    if (saturates && !is_finite(amax)) {
      amax = 0;
      for (int i = 0; i < width; ++i) {
        amax = at_least(amax, finite_magnitude(values[i]));
        values[i] = nan_to_zero(values[i]);
      }
    }
    amaxes[block] = at_least(amaxes[block], amax);
  }
}

void encode(const Recipe& recipe, const float* values, int blocks, int width, const Scale* scales,
            uint8_t* codes) {
  const bool divides = recipe.rule.divides();
  with_encoding(recipe.element, [=](auto encoding) {
    using Encoding = decltype(encoding);
    for (ptrdiff_t block = 0; block < blocks; ++block) {
      const Scale scale = scales[block];
      const float* from = values + block * width;
      uint8_t* to = codes + block * width;
      if (scale.poisoned) {
        std::memset(to, 0, static_cast<size_t>(width));
      } else if (Encoding::kElement == Element::kE4m3 && divides) {
        for (int i = 0; i < width; ++i)
          to[i] = static_cast<uint8_t>(Encoding::encode(divide(from[i], scale)));
      } else {
        for (int i = 0; i < width; ++i)
          to[i] = static_cast<uint8_t>(Encoding::encode(from[i] * scale.multiplier));
      }
    }
  });
}

void pack_fp4(const uint8_t* codes, int bytes, uint8_t* to) {
  for (ptrdiff_t i = 0; i < bytes; ++i) to[i] = static_cast<uint8_t>(codes[2 * i] | codes[2 * i + 1] << 4);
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

void rescale(Type type, float* values, int count, float scale, float global_scale) {
  for (int i = 0; i < count; ++i) values[i] = saturate(type, values[i] * scale * global_scale);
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

// Each of these inlines a loop into a function for its own instruction set.
template <auto kLoop>
struct Baseline {
  template <class... Argument>
  [[gnu::flatten]] static void run(Argument... arguments) {
    kLoop(arguments...);
  }
};

#ifdef __x86_64__
template <auto kLoop>
struct Avx2 {
  template <class... Argument>
  [[gnu::flatten, gnu::target("avx2,fma")]] static void run(Argument... arguments) {
    kLoop(arguments...);
  }
};

template <auto kLoop>
struct Avx512 {
  template <class... Argument>
  [[gnu::flatten, gnu::target("avx512f,avx512bw,avx512vl,avx512dq,fma")]] static void run(
      Argument... arguments) {
    kLoop(arguments...);
  }
};
#endif

template <template <auto> class For>
constexpr Loops kLoops = {For<load>::run,    For<store>::run,      For<apply_swiglu>::run,
                          For<add>::run,     For<apply_norm>::run, For<add_squares>::run,
                          For<measure>::run, For<encode>::run,     For<pack_fp4>::run,
                          For<decode>::run,  For<rescale>::run,    For<transpose>::run};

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
