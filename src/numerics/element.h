// The encodings of codes. Each encoder rounds to nearest even, saturates and keeps the sign of zero.
#pragma once

#include <bit>
#include <cmath>

#include "numerics/minifloat.h"

namespace pdlq {

enum class Element : int32_t { kE4m3, kE5m2, kInt8, kE2m1, kInt4 };

inline constexpr uint32_t kFp8Nan = 0x7F;

template <Element kWhich, int kMantissa, uint32_t kBias, int kTop, uint32_t kTopCode>
struct Fp8Encoding {
  static constexpr Element kElement = kWhich;
  static constexpr int kBits = 8;
  static constexpr float kLargest = kTop;
  static constexpr int kFractionBits = kMantissa;
  static constexpr Magnitude kSmallestNormal = Minifloat<kMantissa, kBias>::kSmallestNormal;

  static PDLQ_SHARED uint32_t encode_size(Magnitude size) {
    return Minifloat<kMantissa, kBias>::encode(at_most(size, to_bits(kLargest)));
  }

  static PDLQ_SHARED uint32_t encode(float value) {
    const uint32_t size = encode_size(magnitude(value));
    return is_nan(value) ? kFp8Nan : size | (to_bits(value) >> 24 & 0x80U);
  }

  static PDLQ_SHARED float decode_finite(uint32_t code) {
    return from_bits(to_bits(Minifloat<kMantissa, kBias>::decode(code & 0x7FU)) | (code & 0x80U) << 24);
  }

  static PDLQ_SHARED float decode(uint32_t code) {
    const uint32_t size = code & 0x7FU;
    // The code after the largest is Inf, unless it is the only one left for NaN.
    const uint32_t special = size == kTopCode + 1 && size != kFp8Nan ? kInfinityBits : kNanBits;
    const uint32_t bits = size > kTopCode ? special : to_bits(Minifloat<kMantissa, kBias>::decode(size));
    return from_bits(bits | (code & 0x80U) << 24);
  }
};

using E4m3 = Fp8Encoding<Element::kE4m3, 3, 7, 448, 0x7E>;
using E5m2 = Fp8Encoding<Element::kE5m2, 2, 15, 57344, 0x7B>;

template <class Encoding>
inline constexpr float kSmallestNormal = std::bit_cast<float>(Encoding::kSmallestNormal);

// Between an encoding's subnormals.
template <class Encoding>
inline constexpr float kSmallestStep = kSmallestNormal<Encoding> / (1 << Encoding::kFractionBits);

struct Int8 {
  static constexpr Element kElement = Element::kInt8;
  static constexpr int kBits = 8;
  static constexpr float kLargest = 127;
  static constexpr float kRounder = 0x1.8p23F;

  static PDLQ_SHARED uint32_t encode(float value) {
    const float clamped = at_most(at_least(value, -kLargest), kLargest);
    return value != value ? 0 : to_bits(clamped + kRounder) & 0xFFU;
  }

  static PDLQ_SHARED float decode(uint32_t code) { return static_cast<int8_t>(code); }
};

// A nibble is its code + 8. Its encoder takes no NaN.
struct Int4 {
  static constexpr Element kElement = Element::kInt4;
  static constexpr int kBits = 4;
  static constexpr float kLargest = 7;
  static constexpr float kLeast = -8;
  static constexpr uint32_t kZero = 8;
  static constexpr float kRounder = Int8::kRounder;

  // kRounder, plus the nibble.
  static PDLQ_SHARED float biased(float value) { return clamp(value, kLeast, kLargest) + (kRounder + kZero); }
  static PDLQ_SHARED uint32_t encode(float value) { return to_bits(biased(value)) & 0xFU; }
  static PDLQ_SHARED float decode(uint32_t code) {
    return from_bits(to_bits(kRounder) | code) - (kRounder + kZero);
  }
};

// To [0, 1], which a GPU does for free on the way out of an FMA.
PDLQ_SHARED float unit_clamp(float value) {
#ifdef __CUDA_ARCH__
  return __saturatef(value);
#else
  return at_most(at_least(value, 0.0F), 1.0F);
#endif
}

struct E2m1 {
  static constexpr Element kElement = Element::kE2m1;
  static constexpr int kBits = 4;
  static constexpr float kLargest = 6;
  static constexpr int kFractionBits = 1;
  static constexpr Magnitude kSmallestNormal = kExponentBias << kMantissaBits;
  static constexpr float kRounder = 0x1p23F;

  // The bits of kRounder, plus the code of |value|: four steps up to 2, two more up to 4, and one up to 6.
  // Each share is exact and at most one is partial, on top of an even count, so one rounding gives ties to
  // even.
  static PDLQ_SHARED uint32_t biased_size(float value) {
    const auto share = [size = fabsf(value)](float start) {
      return unit_clamp(fmaf(size, 0.5F, -0.5F * start));
    };
    return to_bits(fmaf(share(2), 2.0F, fmaf(share(0), 4.0F, kRounder)) + share(4));
  }

  static PDLQ_SHARED uint32_t encode(float value) {
    return (biased_size(value) & 7U) | (to_bits(value) >> 28 & 8U);
  }

  // These two are quicker on a CPU.
  static uint32_t encode_size(Magnitude size) {
    return Minifloat<1, 1>::encode(at_most(size, to_bits(kLargest)));
  }
  static float decode_finite(uint32_t code) {
    return from_bits(to_bits(Minifloat<1, 1>::decode(code & 7U)) | (code & 8U) << 28);
  }

  // The arithmetic shift leaves the sign on top, and the other three bits where float32 has them.
  static PDLQ_SHARED float decode(uint32_t code) {
    return from_bits(static_cast<uint32_t>(static_cast<int32_t>(code << 28) >> 6) & 0x81C00000U) * 0x1p126F;
  }
};

// Calls `visit` with the encoding as a type.
PDLQ_VISITS_ANYWHERE
template <class Visitor>
PDLQ_SHARED constexpr auto with_encoding(Element element, const Visitor& visit) {
  switch (element) {
    case Element::kE4m3: return visit(E4m3{});
    case Element::kE5m2: return visit(E5m2{});
    case Element::kInt8: return visit(Int8{});
    case Element::kE2m1: return visit(E2m1{});
    case Element::kInt4: return visit(Int4{});
  }
  __builtin_unreachable();
}

struct ElementTraits {
  int bits;  // 8, or 4: two codes a byte, the even column in the low nibble
  float largest;
  float inverse_largest;  // rounded to nearest, whatever the thread's rounding mode
};

PDLQ_SHARED constexpr ElementTraits traits_of(Element element) {
  return with_encoding(element, []<class Encoding>(Encoding) {
    constexpr ElementTraits kTraits = {Encoding::kBits, Encoding::kLargest, 1.0F / Encoding::kLargest};
    return kTraits;
  });
}

// The bytes that `count` codes of one row take.
PDLQ_SHARED constexpr int code_bytes(Element element, int count) {
  return traits_of(element).bits == 4 ? (count + 1) >> 1 : count;
}

}  // namespace pdlq
