// Bit-level helpers for the arithmetic that the CPU and the GPU share. Every float operator in this folder is
// one IEEE step, so both compilers must run without contraction or fast-math.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define PDLQ_SHARED __host__ __device__ __forceinline__
// For what a kernel seldom runs, which then lies outside its usual path.
#define PDLQ_RARE __host__ __device__ __noinline__ inline
#else
#define PDLQ_SHARED inline
#define PDLQ_RARE inline
#endif

// Goes before a shared loop of at most 16 steps, whose indices must become constants.
#ifdef __CUDA_ARCH__
#define PDLQ_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define PDLQ_UNROLL
#else
#define PDLQ_UNROLL _Pragma("GCC unroll 16")
#endif

// Goes before a shared template whose visitor may be for the host or the device alone.
#ifdef __NVCC__
#define PDLQ_VISITS_ANYWHERE _Pragma("nv_exec_check_disable")
#else
#define PDLQ_VISITS_ANYWHERE
#endif

namespace pdlq {

inline constexpr uint32_t kSignBit = 0x80000000U;
inline constexpr uint32_t kInfinityBits = 0x7F800000U;
inline constexpr uint32_t kNanBits = 0x7FC00000U;
inline constexpr int kMantissaBits = 23;
inline constexpr uint32_t kExponentBias = 127;

PDLQ_SHARED uint32_t to_bits(float value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

PDLQ_SHARED float from_bits(uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Each returns `bound` for a NaN `value`.
template <class T>
PDLQ_SHARED constexpr T at_most(T value, T bound) {
  return value < bound ? value : bound;
}
template <class T>
PDLQ_SHARED constexpr T at_least(T value, T bound) {
  return value > bound ? value : bound;
}

// NaN becomes `least`.
PDLQ_SHARED float clamp(float value, float least, float most) {
#ifdef __CUDA_ARCH__
  return fminf(fmaxf(value, least), most);
#else
  return at_most(at_least(value, least), most);
#endif
}

// For a value above zero.
PDLQ_SHARED int bit_width(uint32_t value) {
#ifdef __CUDA_ARCH__
  return 32 - __clz(static_cast<int>(value));
#else
  return 32 - __builtin_clz(value);
#endif
}

// The bits of |value|. As integers they order as the values do, with Inf and then NaN on top, so an integer
// maximum is an amax that loses no NaN.
using Magnitude = uint32_t;

PDLQ_SHARED Magnitude magnitude(float value) { return to_bits(value) & ~kSignBit; }
PDLQ_SHARED bool is_finite(Magnitude size) { return size < kInfinityBits; }
PDLQ_SHARED bool is_nan(float value) { return magnitude(value) > kInfinityBits; }

// Gives every NaN the same bits, whichever processor made it.
PDLQ_SHARED Magnitude canonical(Magnitude size) { return size > kInfinityBits ? kNanBits : size; }

// What `nonfinite=saturate` makes of a value: its share of the amax, and what is then encoded.
PDLQ_SHARED Magnitude finite_magnitude(float value) {
  return is_finite(magnitude(value)) ? magnitude(value) : 0;
}
PDLQ_SHARED float finite_or_zero(float value) { return is_finite(magnitude(value)) ? value : 0.0F; }
PDLQ_SHARED float nan_to_zero(float value) { return value != value ? 0.0F : value; }

}  // namespace pdlq
