#ifdef __x86_64__
#include "cpu/x86/lanes.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

template <int kSize, Key kKey>
struct Maxima {
  PDLQ_AVX2 static __m256i larger(__m256i a, __m256i b) {
    return kSize == 2 ? _mm256_max_epu16(a, b) : _mm256_max_epu32(a, b);
  }

  PDLQ_AVX2 static __m256i keys(const uint8_t* from) {
    const __m256i sign = kSize == 2 ? each16(0x8000) : each32(kSignBit);
    const __m256i bits = load(from);
    if (kKey == Key::kMagnitude) return bits & ~sign;
    const __m256i flips = (kSize == 2 ? _mm256_srai_epi16(bits, 15) : _mm256_srai_epi32(bits, 31)) | sign;
    return kKey == Key::kHigh ? bits ^ flips : ~(bits ^ flips);
  }

  // Narrows kCount blocks, which start at `first`, to a vector that has 8 / kCount words of each.
  template <int kCount, int kBytes, bool kAreThere>
  PDLQ_AVX2 static __m256i of_blocks(const uint8_t* first, const uint8_t* end, ptrdiff_t bytes) {
    if constexpr (kCount == 1) {
      if (!kAreThere && first >= end) return __m256i{};
      __m256i largest = keys(first);
      const ptrdiff_t last = (kBytes != 0 ? kBytes : bytes) - kVectorBytes;
      if (last % (2 * kVectorBytes) != 0) largest = larger(largest, keys(first + last));
      // Two at a time halve the chain of dependent steps.
#pragma GCC unroll 4
      for (ptrdiff_t at = kVectorBytes; at < last; at += 2 * kVectorBytes)
        largest = larger(largest, larger(keys(first + at), keys(first + at + kVectorBytes)));
      return largest;
    } else {
      const __m256i a = of_blocks<kCount / 2, kBytes, kAreThere>(first, end, bytes);
      const __m256i b = of_blocks<kCount / 2, kBytes, kAreThere>(
          first + (kAreThere ? kCount / 2 * bytes : std::min(kCount / 2 * bytes, end - first)), end, bytes);
      if (kCount == 2) return larger(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
      if (kCount == 4) return larger(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
      return larger(_mm256_blend_epi32(a, b, 0xF0), _mm256_permute2x128_si256(a, b, 0x21));
    }
  }

  PDLQ_AVX2 static void store_eight(uint32_t* to, __m256i words) {
    store(to, kSize == 2 ? _mm256_srli_epi32(larger(words, _mm256_slli_epi32(words, 16)), 16) : words);
  }

  // `kBytes` are a block's, if they are known.
  template <int kBytes>
  [[gnu::flatten]] PDLQ_AVX2 static void find(const Blocks blocks, uint32_t* maxima) {
    const ptrdiff_t bytes = kBytes != 0 ? kBytes : ptrdiff_t{blocks.width} * kSize;
    const uint8_t* first = blocks.values;
    const uint8_t* end = first + blocks.count * bytes;
    for (; kBytes != 0 && end - first >= 8 * bytes; first += 8 * bytes, maxima += 8)
      store_eight(maxima, of_blocks<8, kBytes, true>(first, end, bytes));
    for (; first != end; first += std::min(8 * bytes, end - first), maxima += 8)
      store_eight(maxima, of_blocks<8, kBytes, false>(first, end, bytes));
  }

  static void find(const Blocks& blocks, uint32_t* maxima) {
    if (blocks.width == 16) return find<16 * kSize>(blocks, maxima);
    if (blocks.width == 32) return find<32 * kSize>(blocks, maxima);
    if (blocks.width == 64) return find<64 * kSize>(blocks, maxima);
    if (blocks.width == kPiece) return find<kPiece * kSize>(blocks, maxima);
    find<0>(blocks, maxima);
  }
};

}  // namespace
}  // namespace x86

void X86::find_maxima(const Blocks& blocks, Key key, uint32_t* maxima) {
  with_key(key, [&]<Key kKey> {
    size_of(blocks.type) == 2 ? x86::Maxima<2, kKey>::find(blocks, maxima)
                              : x86::Maxima<4, kKey>::find(blocks, maxima);
  });
}

}  // namespace pdlq::cpu
#endif
