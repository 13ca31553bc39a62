// The types that unquantized values are stored in.
#pragma once

#include "numerics/minifloat.h"

namespace pdlq {

enum class Type : int32_t { kAbsent = 0, kBf16 = 1, kFp16 = 2, kFp32 = 3 };

PDLQ_SHARED constexpr int size_of(Type type) { return type == Type::kFp32 ? 4 : 2; }

using Half = Minifloat<10, 15>;

PDLQ_SHARED float widen(Type type, uint32_t bits) {
  if (type == Type::kFp32) return from_bits(bits);
  if (type == Type::kBf16) return from_bits(bits << 16);
  const uint32_t size = bits & 0x7FFFU;
  const uint32_t nonfinite = size >= 0x7C00U ? kInfinityBits : 0;
  return from_bits(to_bits(Half::decode(size)) | nonfinite | (bits & 0x8000U) << 16);
}

// To a 16-bit type, rounding to nearest even. It takes Inf, but no NaN.
PDLQ_SHARED uint32_t narrow_number(Type type, float value) {
  const uint32_t bits = to_bits(value);
  if (type == Type::kBf16) return (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16;
  return Half::encode(at_most(magnitude(value), to_bits(65536.0F))) | (bits >> 16 & 0x8000U);
}

// NaN becomes all ones but the sign, as on the GPU.
PDLQ_SHARED uint32_t narrow(Type type, float value) {
  if (type == Type::kFp32) return is_nan(value) ? ~kSignBit : to_bits(value);
  return is_nan(value) ? 0x7FFFU : narrow_number(type, value);
}

PDLQ_SHARED constexpr float largest_in(Type type) {
  return type == Type::kFp32 ? FLT_MAX : type == Type::kBf16 ? 0x1.FEp127F : 65504.0F;
}

// Limits a value to the type's finite range. NaN stays NaN.
PDLQ_SHARED float saturate(Type type, float value) {
  return is_nan(value) ? value : at_least(at_most(value, largest_in(type)), -largest_in(type));
}

// The nearest finite value of the type, to one that is not NaN.
PDLQ_SHARED float nearest_in(Type type, float value) {
#ifdef __CUDA_ARCH__
  float bf16 = 0;
  float fp16 = 0;
  asm("{.reg .b32 pair; cvt.rn.satfinite.bf16x2.f32 pair, %1, 0f00000000; mov.b32 %0, pair;}"
      : "=f"(bf16)
      : "f"(value));
  asm("{.reg .f16 half; cvt.rn.satfinite.f16.f32 half, %1; cvt.f32.f16 %0, half;}" : "=f"(fp16) : "f"(value));
  return type == Type::kBf16 ? bf16 : type == Type::kFp16 ? fp16 : saturate(type, value);
#else
  // Limited as an integer, since GCC makes a branch of each float's bound and copies all that follows.
  const float size = from_bits(at_most(magnitude(value), to_bits(largest_in(type))));
  return copysignf(type == Type::kFp32 ? size : widen(type, narrow_number(type, size)), value);
#endif
}

}  // namespace pdlq
