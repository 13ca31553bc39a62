#ifdef __x86_64__
#include "cpu/noise.h"

#include "cpu/x86/lanes.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

// Noise::at for four units. Each word is the low half of a 64-bit lane, whose high half is ignored.
struct Philox {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays,modernize-use-default-member-init): each unit has its own words
  __m256i words[4];  // a template would drop the type's attributes

  // The lanes' order undoes the one in which `write` interleaves them.
  PDLQ_AVX2 Philox(const Noise& noise, const Places& places, size_t unit)
      : words{each32(static_cast<uint32_t>(noise.offset)), each32(static_cast<uint32_t>(noise.offset >> 32)),
              _mm256_srli_epi32(spread(&places.cols[unit]), kLeastBlockShift), spread(&places.rows[unit])} {}

  // A product's high half meets the key of its own round, and its low half that of the next. So the products
  // of every other round take both keys at once.
  PDLQ_AVX2 void mix(const Noise& noise, uint32_t round) {
    static_assert(Noise::kRounds % 2 == 0);
    __m256i p = _mm256_mul_epu32(words[0], each32(Noise::kLowFactor));
    __m256i q = _mm256_mul_epu32(words[2], each32(Noise::kHighFactor));
    if (round % 2 == 0) {
      p ^= each_pair(noise.high_key(round + 1), noise.high_key(round));
      q ^= each_pair(noise.low_key(round + 1), noise.low_key(round));
    }
    words[0] = _mm256_srli_epi64(q, 32) ^ words[1];
    words[1] = q;
    words[2] = _mm256_srli_epi64(p, 32) ^ words[3];
    words[3] = p;
  }

  PDLQ_AVX2 void write(uint8_t* to) const {
    const __m256i front = _mm256_blend_epi32(words[0], _mm256_slli_epi64(words[1], 32), 0xAA);
    const __m256i back = _mm256_blend_epi32(words[2], _mm256_slli_epi64(words[3], 32), 0xAA);
    store(to, _mm256_unpacklo_epi64(front, back));
    store(to + kVectorBytes, _mm256_unpackhi_epi64(front, back));
  }

  PDLQ_AVX2 static __m256i each_pair(uint32_t low, uint32_t high) {
    return _mm256_set1_epi64x(static_cast<int64_t>(uint64_t{high} << 32 | low));
  }

  PDLQ_AVX2 static __m256i spread(const int* four) {
    return _mm256_permutevar8x32_epi32(
        _mm256_castsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(four))),
        _mm256_setr_epi64x(0, 2, 1, 3));
  }
};

// Four at a time, since each round waits for the last.
[[gnu::flatten]] PDLQ_AVX2 void draw_noise(const Noise noise, const Area& area, int pitch, uint8_t* bytes) {
  const Places places(area, pitch);
  for (size_t unit = 0; unit < places.count; unit += Places::kStep) {
    std::array<Philox, Places::kStep / 4> states = {{{noise, places, unit},
                                                     {noise, places, unit + 4},
                                                     {noise, places, unit + 8},
                                                     {noise, places, unit + 12}}};
    PDLQ_UNROLL
    for (uint32_t round = 0; round < Noise::kRounds; ++round) {
      PDLQ_UNROLL
      for (Philox& state : states) state.mix(noise, round);
    }
    PDLQ_UNROLL
    for (const Philox& state : states) state.write(std::exchange(bytes, bytes + 2 * kVectorBytes));
  }
}

}  // namespace
}  // namespace x86

void X86::draw_noise(const Noise& noise, const Area& area, int pitch, uint8_t* bytes) {
  x86::draw_noise(noise, area, pitch, bytes);
}

}  // namespace pdlq::cpu
#endif
