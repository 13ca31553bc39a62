#ifdef __x86_64__
#include "cpu/noise.h"
#include "cpu/x86/lanes.h"

namespace pdlq::cpu {
namespace x86 {
namespace {

struct Unit {
  __m256 low;
  __m256 high;
  __m256i signs;  // of its words, in the order in which the two pack
};

// Keeps the bits of each value that are in kMask.
template <class Input, Input::Bits kMask>
PDLQ_AVX2 Unit load_unit(const uint8_t* from) {
  const __m256i first = load(from);
  if constexpr (Input::kSize == 4) {
    const __m256i second = load(from + kVectorBytes);
    return {as_floats(first & each32(kMask)), as_floats(second & each32(kMask)),
            _mm256_packs_epi32(first, second)};
  } else if constexpr (std::same_as<Input, Stored<Type::kBf16>>) {
    const __m256i kept = first & each16(kMask);
    return {as_floats(_mm256_unpacklo_epi16(__m256i{}, kept)),
            as_floats(_mm256_unpackhi_epi16(__m256i{}, kept)), first};
  } else {
    const __m256i kept = _mm256_permute4x64_epi64(first & each16(kMask), 0xD8);
    return {_mm256_cvtph_ps(low_half(kept)), _mm256_cvtph_ps(high_half(kept)), first};
  }
}

// The noise of a unit's values, in the lanes of those and of its words.
struct UnitNoise {
  __m256 low;
  __m256 high;
  __m256i words;
};

template <class Input>
PDLQ_AVX2 UnitNoise load_noise(const uint8_t* from) {
  const __m256i bytes = _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  const __m256i words = Input::kSize == 4 ? _mm256_permute4x64_epi64(bytes, 0xD8) : bytes;
  return {_mm256_cvtepi32_ps(_mm256_unpacklo_epi16(words, __m256i{})),
          _mm256_cvtepi32_ps(_mm256_unpackhi_epi16(words, __m256i{})), words};
}

// Packs stay within the halves of a vector, which deals out the bytes of two units by fours or by eights.
template <class Input>
PDLQ_AVX2 __m256i in_order(__m256i bytes) {
  return Input::kSize == 4 ? _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
                           : _mm256_permute4x64_epi64(bytes, 0xD8);
}

// Each of these is the shared step of that name, for a block's scale.
struct Multiply {
  PDLQ_AVX2 static __m256 scaled(__m256 values, const Scale& scale) { return values * scale.multiplier; }
};

struct Divide {
  PDLQ_AVX2 static __m256 scaled(__m256 values, const Scale& scale) {
    const __m256 multiplier = each(scale.multiplier);
    const __m256 estimate = values * multiplier;
    const __m256 excess = _mm256_fmsub_ps(estimate, as_floats(each32(scale.stored)), values);
    return _mm256_fnmadd_ps(excess, multiplier, estimate);
  }
};

struct AffineInt8 {
  PDLQ_AVX2 static __m256 scaled(__m256 values, const Scale& scale) {
    return _mm256_round_ps(values * scale.multiplier, _MM_FROUND_RINT) + scale.zero;
  }
};

struct DivideInt4 {
  PDLQ_AVX2 static __m256 scaled(__m256 values, const Scale& scale) {
    return values / as_floats(each32(scale.stored)) + scale.zero;
  }
};

template <class Scaling>
PDLQ_AVX2 __m256 scaled_high(Scaling /*scaling*/, __m256 values, const Scale& scale) {
  return Scaling::scaled(values, scale);
}

// The divider is idle otherwise, and quick enough for half of the values.
PDLQ_AVX2 __m256 scaled_high(Divide /*scaling*/, __m256 values, const Scale& scale) {
  return values / as_floats(each32(scale.stored));
}

// A kind of codes rounds scaled values to integers. Two saturating packs make bytes, which it finishes.
template <class Encoding>
struct FloatCodes {
  static constexpr bool kTakesSizes = true;
  static constexpr int kBits = Encoding::kBits;
  static constexpr int kDropped = kMantissaBits - Encoding::kFractionBits;
  static constexpr int kSpare = kDropped - 16;

  // As in Minifloat, the sum has the steps in its low word and the binade in its high one. The rounder's low
  // word takes off kFirst, which is what the least binade would add to a code.
  PDLQ_AVX2 static __m256i rounded(__m256 sizes) {
    constexpr uint32_t kFirst =
        (Encoding::kSmallestNormal >> kDropped) + (kDropped << Encoding::kFractionBits);
    const __m256 rounder = as_floats(each32(to_bits(1 << kDropped) + 0x10000 - kFirst));
    const __m256i binade =
        _mm256_max_epi32(as_bits(sizes) & each32(kInfinityBits), each32(Encoding::kSmallestNormal));
    const __m256 sum = _mm256_fmadd_ps(as_floats(binade), rounder, sizes);
    return _mm256_madd_epi16(as_bits(sum), each32(1U << 16 | 1U << kSpare));
  }

  PDLQ_AVX2 static __m256i bytes(__m256i first, __m256i second, __m256i signs) {
    return finished(_mm256_srli_epi16(first, kSpare), _mm256_srli_epi16(second, kSpare), signs);
  }

  PDLQ_AVX2 static __m256i finished(__m256i first, __m256i second, __m256i signs) {
    return _mm256_min_epu8(_mm256_packus_epi16(first, second), each8(Encoding::encode_size(kInfinityBits))) |
           (_mm256_srli_epi16(signs, 8 - kBits) & each8(1U << (kBits - 1)));
  }
};

// The codes of round_stochastically.
template <class Encoding>
struct NoisyCodes : FloatCodes<Encoding> {
  // It counts once as if the size were subnormal, and once as if it were normal. The wrong count is larger.
  PDLQ_AVX2 static __m256i words(__m256 low, __m256 high, const UnitNoise& noise) {
    const __m256i subnormal = _mm256_packs_epi32(from_zero(low, noise.low), from_zero(high, noise.high));
    const __m256i normal = _mm256_packus_epi32(from_normal(low), from_normal(high));
    return _mm256_min_epu16(subnormal,
                            _mm256_adds_epu16(normal, noise.words | each16(kNoisyBinade<Encoding>)));
  }

  PDLQ_AVX2 static __m256i bytes(__m256i first, __m256i second, __m256i signs) {
    return FloatCodes<Encoding>::finished(_mm256_srli_epi16(first, 8), _mm256_srli_epi16(second, 8), signs);
  }

 private:
  // Only here can the sum's rounding change the code. One that overflows packs to 0x8000, past every code.
  PDLQ_AVX2 static __m256i from_zero(__m256 sizes, __m256 noise) {
    return _mm256_cvttps_epi32(
        _mm256_fmadd_ps(sizes, each(kNoisyBinade<Encoding> / from_bits(Encoding::kSmallestNormal)), noise));
  }

  PDLQ_AVX2 static __m256i from_normal(__m256 sizes) {
    return _mm256_srli_epi32(_mm256_subs_epu16(as_bits(sizes), each32(Encoding::kSmallestNormal)),
                             FloatCodes<Encoding>::kDropped - 8);
  }
};

template <class Encoding, int kLeast>
struct IntegerCodes {
  static constexpr bool kTakesSizes = false;
  static constexpr int kBits = Encoding::kBits;

  // Whatever is out of range converts to the least integer.
  PDLQ_AVX2 static __m256i rounded(__m256 values) {
    return _mm256_cvtps_epi32(_mm256_min_ps(each(Encoding::kLargest), values));
  }

  PDLQ_AVX2 static __m256i bytes(__m256i first, __m256i second, __m256i /*signs*/) {
    const __m256i codes = _mm256_max_epi8(_mm256_packs_epi16(first, second), _mm256_set1_epi8(kLeast));
    return kBits == 4 ? _mm256_add_epi8(codes, each8(Int4::kZero)) : codes;
  }
};

template <class Codes, class Scaling, class Input>
struct Encoder {
  static constexpr ptrdiff_t kPieceBytes = kPiece * Input::kSize;

  static constexpr bool kIsNoisy = requires { &Codes::words; };

  // It moves `noise` past the unit.
  PDLQ_AVX2 static __m256i words_of(const Unit& unit, const Scale& scale, const uint8_t*& noise) {
    const __m256 low = Scaling::scaled(unit.low, scale);
    const __m256 high = scaled_high(Scaling{}, unit.high, scale);
    if constexpr (kIsNoisy) {
      return Codes::words(low, high, load_noise<Input>(std::exchange(noise, noise + kUnit)));
    } else {
      return _mm256_packs_epi32(Codes::rounded(low), Codes::rounded(high));
    }
  }

  // Two units, with a scale each. It moves the pointers past them.
  PDLQ_AVX2 static void encode_two(const uint8_t*& from, const Scale& of_first, const Scale& of_second,
                                   const uint8_t*& noise, uint8_t*& to) {
    constexpr auto kMask = static_cast<Input::Bits>(Codes::kTakesSizes ? Input::kUnsigned : ~0U);
    const Unit first = load_unit<Input, kMask>(from);
    const Unit second = load_unit<Input, kMask>(from + kUnit * Input::kSize);
    const __m256i front = words_of(first, of_first, noise);
    const __m256i back = words_of(second, of_second, noise);
    const __m256i bytes =
        in_order<Input>(Codes::bytes(front, back, _mm256_packs_epi16(first.signs, second.signs)));
    if constexpr (Codes::kBits == 8) {
      store(to, bytes);
    } else {
      const __m256i pairs = _mm256_maddubs_epi16(bytes, each16(0x1001));
      store(to, _mm_packus_epi16(low_half(pairs), high_half(pairs)));
    }
    from += kLeastCodes * Input::kSize;
    to += kLeastCodes * Codes::kBits / 8;
  }

  [[gnu::flatten]] PDLQ_AVX2 static void by_units(const Blocks blocks, const Scales& scales,
                                                  const uint8_t* noise, Ahead ahead,
                                                  const Rows<uint8_t> codes) {
    BlockOfUnit block(blocks.width);
    const uint8_t* from = blocks.values;
    for (int row = 0; row < codes.extent.rows; ++row) {
      uint8_t* to = codes[row];
      for (int col = 0; col < codes.extent.cols; col += kLeastCodes) {
        if ((from - blocks.values) % kPieceBytes == 0) ahead.fetch<Input::kSize, Codes::kBits>();
        const Scale first = scales[block.next()];
        encode_two(from, first, scales[block.next()], noise, to);
      }
    }
  }

  // Quicker, where rows are whole pieces. Blocks have kWidth values, or a multiple if that is a piece.
  template <int kWidth>
  [[gnu::flatten]] PDLQ_AVX2 static void by_pieces(const Blocks blocks, const Scales& scales,
                                                   const uint8_t* noise, Ahead ahead,
                                                   const Rows<uint8_t> codes) {
    BlockOfUnit block(blocks.width);
    const uint8_t* from = blocks.values;
    for (int row = 0; row < codes.extent.rows; ++row) {
      uint8_t* to = codes[row];
      for (int col = 0; col < codes.extent.cols; col += kPiece) {
        ahead.fetch<Input::kSize, Codes::kBits>();
        const size_t first = block.next(kPiece / kUnit);
        const Scale whole = scales[first];
        const auto scale_at = [&](size_t at) {
          return kWidth == kPiece ? whole : scales[first + at / kWidth];
        };
        PDLQ_UNROLL
        for (size_t at = 0; at < kPiece; at += kLeastCodes)
          encode_two(from, scale_at(at), scale_at(at + kUnit), noise, to);
      }
    }
  }

  static void encode(const Blocks& blocks, const Scales& scales, const uint8_t* noise, Ahead ahead,
                     const Rows<uint8_t>& codes) {
    const auto loop = codes.extent.cols % kPiece != 0 ? by_units
                      : blocks.width % kPiece == 0    ? by_pieces<kPiece>
                      : blocks.width == 32            ? by_pieces<32>
                      : blocks.width == 16            ? by_pieces<16>
                                                      : by_units;
    loop(blocks, scales, noise, ahead, codes);
  }
};

}  // namespace
}  // namespace x86

void X86::encode(const Recipe& recipe, const Blocks& blocks, const Scales& scales, const uint8_t* noise,
                 Ahead ahead, const Rows<uint8_t>& codes) {
  using namespace x86;  // NOLINT(google-build-using-namespace): this file's own
  const auto as = [&]<class Codes, class Scaling>(Codes, Scaling) {
    with_type(blocks.type, [&]<class Input>(Input) {
      Encoder<Codes, Scaling, Input>::encode(blocks, scales, noise, ahead, codes);
    });
  };
  const auto as_floating = [&]<class Encoding>(Encoding, auto scaling) {
    if constexpr (kTakesNoise<Encoding>) {
      if (noise != nullptr) return as(NoisyCodes<Encoding>{}, scaling);
    }
    as(FloatCodes<Encoding>{}, scaling);
  };
  with_encoding(recipe.element, [&]<class Encoding>(Encoding) {
    if constexpr (Encoding::kElement == Element::kInt4) {
      as(IntegerCodes<Int4, -8>{}, DivideInt4{});
    } else if constexpr (Encoding::kElement == Element::kInt8) {
      recipe.affine != 0 ? as(IntegerCodes<Int8, -128>{}, AffineInt8{})
                         : as(IntegerCodes<Int8, -127>{}, Multiply{});
    } else if (Encoding::kElement == Element::kE4m3 && recipe.rule.divides()) {
      as_floating(E4m3{}, Divide{});
    } else {
      as_floating(Encoding{}, Multiply{});
    }
  });
}

}  // namespace pdlq::cpu
#endif
