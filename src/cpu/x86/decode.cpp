#ifdef __x86_64__
#include "cpu/x86/lanes.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

// Which code each word of a unit takes. Bfloat16 is put together from the even values and the odd ones.
template <class Output>
constexpr int code_of_word(int word) {
  return std::same_as<Output, Stored<Type::kBf16>> ? word % 8 * 2 + word / 8 : word;
}

template <class Make>
constexpr std::array<uint16_t, kUnit> for_words(Make make) {
  std::array<uint16_t, kUnit> words{};
  for (int word = 0; word < kUnit; ++word)
    words[static_cast<size_t>(word)] = static_cast<uint16_t>(make(word));
  return words;
}

// Each code at the top of a word.
template <int kBits, class Output>
PDLQ_AVX2 __m256i load_codes(const uint8_t* from) {
  static constexpr auto kBytes =
      for_words([](int word) { return code_of_word<Output>(word) * kBits / 8 << 8 | 0x80; });
  static constexpr auto kRaise =
      for_words([](int word) { return code_of_word<Output>(word) % 2 == 0 ? 16 : 1; });
  if constexpr (kBits == 8) {
    const __m128i codes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(codes), load(kBytes.data()));
  } else {
    const __m256i codes = _mm256_set1_epi64x(read<int64_t>(from, 0));
    return _mm256_mullo_epi16(_mm256_shuffle_epi8(codes, load(kBytes.data())), load(kRaise.data()));
  }
}

PDLQ_AVX2 __m256 integers(__m128i words) { return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(words)); }

// Less the zero point, and times the step.
template <class Encoding>
PDLQ_AVX2 Halves decoded(__m256i words, float step, float zero) {
  if constexpr (requires { Encoding::kFractionBits; }) {
    // A code, read as the top of a float16, is its value times a power of two.
    constexpr int kExponentBits = Encoding::kBits - 1 - Encoding::kFractionBits;
    constexpr uint32_t kFields = 0x8000U | ((1U << (Encoding::kBits - 1)) - 1)
                                               << (10 - Encoding::kFractionBits);
    const __m256i halves = _mm256_srai_epi16(words, 5 - kExponentBits) & each16(kFields);
    const __m256 factor = each(step) * (from_bits(Encoding::kSmallestNormal) * 0x1p14F);
    return {_mm256_cvtph_ps(low_half(halves)) * factor, _mm256_cvtph_ps(high_half(halves)) * factor};
  } else {
    const __m256i codes =
        _mm256_srai_epi16(Encoding::kBits == 4 ? words ^ each16(0x8000) : words, 16 - Encoding::kBits);
    return {(integers(low_half(codes)) - zero) * step, (integers(high_half(codes)) - zero) * step};
  }
}

template <class Output>
PDLQ_AVX2 void store_unit(uint8_t* to, __m256 first, __m256 second) {
  if constexpr (Output::kSize == 4) {
    store(to, as_bits(first));
    store(to + kVectorBytes, as_bits(second));
  } else if constexpr (std::same_as<Output, Stored<Type::kBf16>>) {
    store(to, to_bfloat16(first, second));
  } else {
    store(to, _mm256_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT));
    store(to + kVectorBytes / 2, _mm256_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT));
  }
}

// Writes two units of bfloat16. Each half of `lows` and `highs` has those bytes of its unit's 16 values.
PDLQ_AVX2 void look_up(const uint8_t* codes, __m256i lows, __m256i highs, uint8_t* values) {
  const __m256i pairs = _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(codes)));
  const __m256i own = (pairs | _mm256_slli_epi16(pairs, 4)) & each8(0xF);
  lows = _mm256_shuffle_epi8(lows, own);
  highs = _mm256_shuffle_epi8(highs, own);
  auto* to = reinterpret_cast<__m128i*>(values);
  _mm256_storeu2_m128i(to + 2, to, _mm256_unpacklo_epi8(lows, highs));
  _mm256_storeu2_m128i(to + 3, to + 1, _mm256_unpackhi_epi8(lows, highs));
}

// Rounding to bfloat16 is the dearest step, so 4-bit codes look their values up. E2M1 has only eight sizes,
// and each half of a vector rounds those of one unit.
PDLQ_AVX2 void look_up_e2m1(const Blocks codes, const Steps steps, Ahead ahead, uint8_t* values) {
  const __m256 even_sizes = _mm256_setr_ps(0, 1, 2, 4, 0, 1, 2, 4);
  const __m256 odd_sizes = _mm256_setr_ps(0.5F, 1.5F, 3, 6, 0.5F, 1.5F, 3, 6);
  const __m256i low_bytes = _mm256_set1_epi64x(0x0E0C0A0806040200);
  const __m256i signs = _mm256_unpacklo_epi64(__m256i{}, each8(0x80));
  BlockOfUnit block_of(codes.width);
  for (ptrdiff_t at = 0; at < codes.size(); at += 2 * kUnit) {
    if (at % kPiece == 0) ahead.fetch<2, E2m1::kBits>();
    const __m256 of_first = each(steps.of_blocks[block_of.next()]);
    const __m256 step = _mm256_blend_ps(of_first, each(steps.of_blocks[block_of.next()]), 0xF0);
    const __m256i sizes = to_bfloat16(even_sizes * step * steps.global, odd_sizes * step * steps.global);
    look_up(codes.values + at / 2, _mm256_shuffle_epi8(sizes, low_bytes),
            _mm256_shuffle_epi8(sizes, low_bytes | each8(1)) ^ signs, values + at * 2);
  }
}

// A vector rounds the 16 values of a block, whose width is a multiple of two units.
PDLQ_AVX2 void look_up_int4(const Blocks codes, const Steps steps, Ahead ahead, uint8_t* values) {
  const __m256 evens = _mm256_setr_ps(-8, -6, -4, -2, 0, 2, 4, 6);
  const __m256i lows_first =
      _mm256_broadcastsi128_si256(_mm_set_epi64x(0x0F0D0B0907050301, 0x0E0C0A0806040200));
  for (ptrdiff_t block = 0, at = 0; block < codes.count; ++block) {
    const auto [zero, step] = std::pair(steps.zeros[block], steps.of_blocks[block]);
    const __m256i bytes =
        _mm256_shuffle_epi8(to_bfloat16((evens - zero) * step, (evens + 1 - zero) * step), lows_first);
    const __m256i lows = _mm256_permute4x64_epi64(bytes, 0x88);
    const __m256i highs = _mm256_permute4x64_epi64(bytes, 0xDD);
    for (const ptrdiff_t end = at + codes.width; at < end; at += 2 * kUnit) {
      if (at % kPiece == 0) ahead.fetch<2, Int4::kBits>();
      look_up(codes.values + at / 2, lows, highs, values + at * 2);
    }
  }
}

template <class Encoding, class Output>
PDLQ_AVX2 void decode_units(const Blocks codes, const Steps steps, Ahead ahead, uint8_t* values) {
  BlockOfUnit block_of(codes.width);
  for (ptrdiff_t at = 0; at < codes.size(); at += kUnit) {
    if (at % kPiece == 0) ahead.fetch<Output::kSize, Encoding::kBits>();
    const size_t block = block_of.next();
    const __m256i words = load_codes<Encoding::kBits, Output>(codes.values + at / 8 * Encoding::kBits);
    auto [first, second] = decoded<Encoding>(words, steps.of_blocks[block], steps.zeros[block]);
    if constexpr (Encoding::kElement == Element::kE2m1) first *= steps.global, second *= steps.global;
    store_unit<Output>(values + at * Output::kSize, first, second);
  }
}

}  // namespace
}  // namespace x86

void X86::decode(Element element, const Blocks& codes, const Steps& steps, Ahead ahead, uint8_t* values) {
  if (element == Element::kE2m1 && codes.type == Type::kBf16 && codes.size() % kLeastCodes == 0)
    return x86::look_up_e2m1(codes, steps, ahead, values);
  if (element == Element::kInt4 && codes.type == Type::kBf16 && codes.width % kLeastCodes == 0)
    return x86::look_up_int4(codes, steps, ahead, values);
  with_encoding(element, [&]<class Encoding>(Encoding) {
    with_type(codes.type, [&]<class Output>(Output) {
      x86::decode_units<Encoding, Output>(codes, steps, ahead, values);
    });
  });
}

}  // namespace pdlq::cpu
#endif
