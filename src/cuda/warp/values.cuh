// A thread's chunk of unquantized values, between memory and float32 registers.
#pragma once

#include <array>

#include "cuda/warp/device.cuh"
#include "cuda/warp/unit.cuh"

namespace pdlq::cuda {

inline constexpr int kVectorBytes = sizeof(uint4);
static_assert(kVectorBytes == kAlignment && kChunk == kAlignment);

template <int kCount = kChunk>
using Values = std::array<float, kCount>;

// A chunk as memory holds it. The 16-bit types use the first half.
template <int kCount = kChunk>
struct Raw {
  std::array<uint32_t, kCount> words;

  PDLQ_DEVICE void set_vector(int index, uint4 vector) {
    words[4 * index] = vector.x;
    words[4 * index + 1] = vector.y;
    words[4 * index + 2] = vector.z;
    words[4 * index + 3] = vector.w;
  }

  [[nodiscard]] PDLQ_DEVICE uint4 vector(int index) const {
    return {words[4 * index], words[4 * index + 1], words[4 * index + 2], words[4 * index + 3]};
  }
};

// Calls `visit` with the index of each 16-byte vector of `kCount` values.
template <int kCount = kChunk, class Visitor>
PDLQ_DEVICE void for_each_vector(Type type, const Visitor& visit) {
#pragma unroll
  for (int i = 0; i < kCount * 4 / kVectorBytes; ++i) {
    if (i < kCount * 2 / kVectorBytes || type == Type::kFp32) visit(i);
  }
}

// Whether the first `count` of kCount values at `first` are all of them, as aligned vectors.
template <int kCount = kChunk>
PDLQ_DEVICE bool are_vectors(const uint8_t* first, int count, bool known_aligned) {
  return known_aligned ? count > 0 : count == kCount && misalignment(first, kVectorBytes) == 0;
}

// Seven words on a word's boundary, as three pairs and the one before or after them. Each load costs L1 the
// same.
PDLQ_DEVICE void load_seven(const uint8_t* from, uint32_t* words) {
  const uint32_t skew = misalignment(from, sizeof(uint2));
  const auto single = load<uint32_t>(skew != 0 ? from : from + 3 * sizeof(uint2));
  uint32_t before = single;
#pragma unroll
  for (size_t i = 0; i < 3; ++i) {
    const auto pair = load<uint2>(from + skew + i * sizeof(uint2));
    words[2 * i] = skew != 0 ? before : pair.x;
    words[2 * i + 1] = skew != 0 ? pair.x : pair.y;
    before = pair.y;
  }
  words[6] = skew != 0 ? before : single;
}

// A whole chunk of 16-bit values at any address, as the words within it and the halves around them.
PDLQ_DEVICE Raw<> load_shifted(const uint8_t* from) {
  constexpr int kWords = kChunk / 2;
  const uint32_t offset = misalignment(from, 4);
  std::array<uint32_t, kWords + 1> words;
  words[0] = offset == 0 ? load<uint32_t>(from) : uint32_t{load<uint16_t>(from)} << 16;
  words[kWords] = offset == 0 ? 0 : load<uint16_t>(from + 2 * (kChunk - 1));
  load_seven(from - offset + 4, &words[1]);
  Raw<> raw{};
#pragma unroll
  for (int i = 0; i < kWords; ++i) raw.words[i] = __funnelshift_r(words[i], words[i + 1], 8 * offset);
  return raw;
}

PDLQ_DEVICE Raw<> load_scattered(Type type, const uint8_t* from, int count) {
  Raw<> raw{};
  if (type == Type::kFp32) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) raw.words[i] = i < count ? load<uint32_t>(from + 4 * i) : 0;
  } else if (count == kChunk) {
    return load_shifted(from);
  } else {
#pragma unroll
    for (int i = 0; i < kChunk - 1; ++i)
      raw.words[i / 2] |= (i < count ? uint32_t{load<uint16_t>(from + 2 * i)} : 0) << (i % 2 * 16);
  }
  return raw;
}

// Reads only the first `count` values; the rest are zero. Chunks shorter than kChunk must be aligned, and so
// must all those of an aligned scheme.
template <int kCount = kChunk>
PDLQ_DEVICE Raw<kCount> load_raw(Type type, const uint8_t* from, int count, bool aligned,
                                 Cache cache = Cache::kNormal) {
  Raw<kCount> raw{};
  if (are_vectors<kCount>(from, count, aligned)) {
    for_each_vector<kCount>(type,
                            [&](int i) { raw.set_vector(i, load_vector(from + i * kVectorBytes, cache)); });
  } else if constexpr (unit::kUnaligned && kCount == kChunk) {
    if (count > 0) return load_scattered(type, from, count);
  }
  return raw;
}

PDLQ_DEVICE float2 widen_fp16_pair(uint32_t pair) {
  float2 wide;
  asm("{.reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(wide.x), "=f"(wide.y)
      : "r"(pair));
  return wide;
}

// Fills an array from a function that makes its values two at a time.
template <int kCount = kChunk, class Make>
PDLQ_DEVICE Values<kCount> from_pairs(const Make& make) {
  Values<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const float2 pair = make(i);
    values[2 * i] = pair.x;
    values[2 * i + 1] = pair.y;
  }
  return values;
}

// Values stay packed until they are needed, which halves the registers and the work of their amax.
template <int kCount = kChunk>
struct Chunk {
  Type type;
  Raw<kCount> raw;

  static PDLQ_DEVICE Chunk of(const Values<kCount>& values) {
    Chunk chunk = {Type::kFp32, {}};
#pragma unroll
    for (int i = 0; i < kCount; ++i) chunk.raw.words[i] = to_bits(values[i]);
    return chunk;
  }

  // For 16-bit values, which are then widened again for their next use.
  PDLQ_DEVICE void forget_values() {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) forget(raw.words[i]);
  }

  [[nodiscard]] PDLQ_DEVICE Values<kCount> values() const {
    const auto& words = raw.words;
    if (type == Type::kBf16)
      return from_pairs<kCount>(
          [&](int i) { return float2{from_bits(words[i] << 16), from_bits(words[i] & 0xFFFF0000U)}; });
    if (type == Type::kFp16) return from_pairs<kCount>([&](int i) { return widen_fp16_pair(words[i]); });
    return from_pairs<kCount>(
        [&](int i) { return float2{from_bits(words[2 * i]), from_bits(words[2 * i + 1])}; });
  }
};

PDLQ_DEVICE float widen_one(Type type, uint32_t bits) {
  return type == Type::kFp16 ? widen_fp16_pair(bits).x : widen(type, bits);
}

enum class Overflow : bool { kToInfinity, kSaturate };

template <Overflow kOverflow, Type kType>
PDLQ_DEVICE uint32_t narrow_pair(float low, float high) {
  uint32_t pair = 0;
  if constexpr (kOverflow == Overflow::kSaturate && kType == Type::kBf16) {
    asm("cvt.rn.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  } else if constexpr (kOverflow == Overflow::kSaturate) {
    asm("cvt.rn.satfinite.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  } else if constexpr (kType == Type::kBf16) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  }
  return pair;
}

// These instructions give the same NaN as `narrow`.
template <Overflow kOverflow>
PDLQ_DEVICE uint32_t narrow_float(float value) {
  if (kOverflow == Overflow::kToInfinity) return narrow(Type::kFp32, value);
  asm("min.NaN.f32 %0, %0, %1; max.NaN.f32 %0, %0, %2;" : "+f"(value) : "f"(FLT_MAX), "f"(-FLT_MAX));
  return to_bits(value);
}

template <Overflow kOverflow, size_t kCount>
PDLQ_DEVICE auto narrow_chunk(Type type, const std::array<float, kCount>& values) {
  constexpr int kLength = kCount;
  Raw<kLength> raw{};
  if (type == Type::kBf16) {
#pragma unroll
    for (int i = 0; i < kLength / 2; ++i)
      raw.words[i] = narrow_pair<kOverflow, Type::kBf16>(values[2 * i], values[2 * i + 1]);
  } else if (type == Type::kFp16) {
#pragma unroll
    for (int i = 0; i < kLength / 2; ++i)
      raw.words[i] = narrow_pair<kOverflow, Type::kFp16>(values[2 * i], values[2 * i + 1]);
  } else {
#pragma unroll
    for (int i = 0; i < kLength; ++i) raw.words[i] = narrow_float<kOverflow>(values[i]);
  }
  return Chunk<kLength>{type, raw};
}

// Writes only the first `count` values.
template <int kLength>
PDLQ_DEVICE void store_chunk(const Chunk<kLength>& chunk, uint8_t* to, int count, bool aligned) {
  const Type type = chunk.type;
  const Raw<kLength>& raw = chunk.raw;
  if (are_vectors<kLength>(to, count, aligned)) {
    for_each_vector<kLength>(type, [&](int i) { store(to + i * kVectorBytes, raw.vector(i)); });
  } else if (count > 0) {
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      if (i < count && type == Type::kFp32) store(to + 4 * i, raw.words[i]);
      if (i < count && type != Type::kFp32)
        store(to + 2 * i, static_cast<uint16_t>(raw.words[i / 2] >> (i % 2 * 16)));
    }
  }
}

template <Overflow kOverflow, size_t kCount>
PDLQ_DEVICE void store_values(Type type, uint8_t* to, int count, const std::array<float, kCount>& values,
                              bool aligned = false) {
  store_chunk(narrow_chunk<kOverflow>(type, values), to, count, aligned);
}

}  // namespace pdlq::cuda
