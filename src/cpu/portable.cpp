#include "cpu/portable.h"

#include "cpu/codes.h"
#include "cpu/noise.h"
#include "cpu/pairs.h"
#include "numerics/search.h"

namespace pdlq::cpu {
namespace {

template <class Bits, Key kKey>
void find_maxima_of(const Blocks blocks, uint32_t* __restrict maxima) {
  using Signed = std::make_signed_t<Bits>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  with_width(blocks.width, [&](auto known) {
    const ptrdiff_t width = known;
    for (ptrdiff_t block = 0; block < blocks.count; ++block) {
      // As signed integers, of which SSE2 has the maximum.
      Signed largest = std::numeric_limits<Signed>::min();
#pragma GCC unroll 4
      for (ptrdiff_t i = 0; i < width; ++i) {
        const auto bits = read<Signed>(blocks.values, block * width + i);
        const auto size = static_cast<Signed>(bits & std::numeric_limits<Signed>::max());
        const auto ordered = static_cast<Signed>(bits < 0 ? ~size : size);
        largest = at_least(largest, kKey == Key::kMagnitude ? size
                                    : kKey == Key::kHigh    ? ordered
                                                            : static_cast<Signed>(~ordered));
      }
      maxima[block] = static_cast<Bits>(largest) ^ (kKey == Key::kMagnitude ? 0U : kSign);
    }
  });
}

// The code of round_stochastically's result, without its fmaf, which is a library call for SSE2.
template <class Encoding>
uint32_t encode_with_noise(Magnitude size, uint8_t noise) {
  constexpr Magnitude kNormal = Encoding::kSmallestNormal;
  constexpr int kDropped = kMantissaBits - Encoding::kFractionBits - 8;
  const Magnitude limited = at_most(size, to_bits(Encoding::kLargest));
  // Only below the normal sizes can the sum's rounding change the code.
  const float sum =
      from_bits(limited) * (kNoisyBinade<Encoding> / from_bits(kNormal)) + static_cast<float>(noise);
  const uint32_t count = limited < kNormal
                             ? static_cast<uint32_t>(static_cast<int>(sum))
                             : ((limited - kNormal) >> kDropped) + kNoisyBinade<Encoding> + noise;
  return count >> 8;
}

// `noise` is its bytes, or nullptr for rounding to nearest.
template <class Encoding, class Input, class Bytes>
void encode_pairs(const Recipe& recipe, const Blocks& blocks, const Scales& scales, const Bytes noise,
                  Ahead ahead, uint32_t* __restrict words) {
  const auto fetch = [&] { ahead.fetch<Input::kSize, Encoding::kBits>(); };
  const auto encode_with = [&, values = blocks.values](auto code, const auto&... fields) {
    const auto visit = [=](ptrdiff_t i, auto... own) {
      // The signs of floating codes stay as they are, so only the sizes need work.
      if constexpr (requires { Encoding::encode_size(0); }) {
        const Pair pair = Input::pair(values, i, Input::kUnsigned);
        const auto size = [=](float value, [[maybe_unused]] ptrdiff_t index) {
          const Magnitude scaled = to_bits(code(value, own...));
          if constexpr (std::is_pointer_v<Bytes>) {
            return encode_with_noise<Encoding>(scaled, noise[index]);
          } else {
            return Encoding::encode_size(scaled);
          }
        };
        words[i] =
            size(pair.low, 2 * i) | size(pair.high, 2 * i + 1) << 16 | pair.signs >> (16 - Encoding::kBits);
      } else {
        const Pair pair = Input::pair(values, i);
        words[i] = code(pair.low, own...) | code(pair.high, own...) << 16;
      }
    };
    for_each_pair(blocks, fetch, visit, fields.data()...);
  };
  if constexpr (Encoding::kElement == Element::kInt4) {
    encode_with(
        [](float value, uint32_t step, float zero) { return Int4::encode(value / from_bits(step) + zero); },
        scales.stored, scales.zeros);
  } else if constexpr (Encoding::kElement == Element::kInt8) {
    const auto affine = [](float value, float multiplier, float zero) {
      return int8_byte(affine_int8_code(value * multiplier, zero));
    };
    const auto symmetric = [](float value, float multiplier) {
      return int8_byte(clamp(value * multiplier, -Int8::kLargest, Int8::kLargest));
    };
    recipe.affine != 0 ? encode_with(affine, scales.multipliers, scales.zeros)
                       : encode_with(symmetric, scales.multipliers);
  } else if (Encoding::kElement == Element::kE4m3 && recipe.rule.divides()) {
    const auto divided = [](float size, uint32_t stored, float multiplier) {
      return divide(size, {stored, multiplier, false}, false);
    };
    encode_with(divided, scales.stored, scales.multipliers);
  } else {
    encode_with([](float size, float multiplier) { return size * multiplier; }, scales.multipliers);
  }
}

template <class Encoding, class Output>
void decode_pairs(const Blocks& codes, const Steps& steps, Ahead ahead, uint8_t* __restrict values) {
  const auto fetch = [&] { ahead.fetch<Output::kSize, Encoding::kBits>(); };
  const auto decode_with = [&, from = codes.values, global = steps.global](auto decoded,
                                                                           const auto*... zeros) {
    const auto visit = [=](ptrdiff_t i, float step, auto... zero) {
      const uint32_t pair = pair_of_codes<Encoding>(from, i);
      const auto value = [=](uint32_t code) { return decoded(code, zero...) * step * global; };
      Output::set_finite_pair(values, i, value(pair % (1U << Encoding::kBits)),
                              value(pair >> Encoding::kBits));
    };
    for_each_pair(codes, fetch, visit, steps.of_blocks, zeros...);
  };
  if constexpr (requires { Encoding::decode_finite(0); }) {
    decode_with([](uint32_t code) { return Encoding::decode_finite(code); });
  } else {
    decode_with([](uint32_t code, float zero) { return Encoding::decode(code) - zero; }, steps.zeros);
  }
}

// Compilers interleave a few rows in registers, which gives each column a strip to copy.
template <class Bits>
void transpose_strips(const Operand from, uint8_t* to, int pitch) {
  constexpr int kHeight = 8;
  alignas(64) std::array<Bits, size_t{kHeight} * kSquare> strips;
  for (int top = 0; top < from.extent.rows; top += kHeight) {
    Bits* strip = strips.data();
    for (ptrdiff_t col = 0; col < from.extent.cols; ++col) {
      PDLQ_UNROLL
      for (int row = 0; row < kHeight; ++row) strip[col * kHeight + row] = read<Bits>(from[top + row], col);
    }
    for (ptrdiff_t col = 0; col < from.extent.cols; ++col)
      std::memcpy(to + (col * pitch + top) * ptrdiff_t{sizeof(Bits)}, strip + col * kHeight,
                  kHeight * sizeof(Bits));
  }
}

constexpr int kColumns = kRun / kLeastBlock;

// A run, turned so that each kLeastBlock values are a column, and a loop over the columns keeps each sum in a
// lane. It goes by words of 32 bits, since a 16-bit value then widens without leaving its lane.
template <class Input>
class Turned {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the transpose fills it
  explicit Turned(const Blocks& blocks) {
    const Extent extent = {round_up(blocks.size(), kPieceShift) / kLeastBlock, kLeastBlock / kPerWord};
    transpose_strips<uint32_t>({Type::kFp32, blocks.values, kLeastBlock * Input::kSize, extent},
                               reinterpret_cast<uint8_t*>(words_.data()), kColumns);
  }

  [[nodiscard]] float value(ptrdiff_t row, ptrdiff_t column) const {
    const uint32_t word = words_[static_cast<size_t>(row / kPerWord * kColumns + column)];
    return Input::widened(kPerWord == 1 ? word : row % 2 == 0 ? word & 0xFFFFU : word >> 16);
  }

 private:
  static constexpr int kPerWord = 4 / Input::kSize;

  alignas(64) std::array<uint32_t, kRun> words_;
};

template <int kCount, class Term>
float pairwise_sum(Term term, ptrdiff_t first = 0) {
  if constexpr (kCount == 1) {
    return term(first);
  } else {
    return pairwise_sum<kCount / 2>(term, first) + pairwise_sum<kCount / 2>(term, first + kCount / 2);
  }
}

}  // namespace

void Portable::find_maxima(const Blocks& blocks, Key key, uint32_t* maxima) {
  with_key(key, [&]<Key kKey> {
    size_of(blocks.type) == 2 ? find_maxima_of<uint16_t, kKey>(blocks, maxima)
                              : find_maxima_of<uint32_t, kKey>(blocks, maxima);
  });
}

[[gnu::flatten]] void Portable::encode(const Recipe& recipe, const Blocks& blocks, const Scales& scales,
                                       const uint8_t* noise, Ahead ahead, const Rows<uint8_t>& codes) {
  alignas(64) Words words;
  with_encoding(recipe.element, [&]<class Encoding>(Encoding) {
    with_type(blocks.type, [&]<class Input>(Input) {
      if constexpr (kTakesNoise<Encoding>) {
        if (noise != nullptr)
          return encode_pairs<Encoding, Input>(recipe, blocks, scales, noise, ahead, words.data());
      }
      encode_pairs<Encoding, Input>(recipe, blocks, scales, nullptr, ahead, words.data());
    });
  });
  write_codes(recipe.element, words, codes.extent.cols, codes);
}

[[gnu::flatten]] void Portable::decode(Element element, const Blocks& codes, const Steps& steps, Ahead ahead,
                                       uint8_t* values) {
  with_encoding(element, [&]<class Encoding>(Encoding) {
    with_type(codes.type,
              [&]<class Output>(Output) { decode_pairs<Encoding, Output>(codes, steps, ahead, values); });
  });
}

[[gnu::flatten]] void Portable::draw_noise(const Noise& noise, const Area& area, int pitch,
                                           uint8_t* __restrict bytes) {
  const Places places(area, pitch);
  for (size_t unit = 0; unit < places.count; ++unit)
    write(bytes, static_cast<ptrdiff_t>(unit), noise.at(places.rows[unit], places.cols[unit]));
}

[[gnu::flatten]] void Portable::add_squares(const Blocks& blocks, float* __restrict sums) {
  static_assert(kSumRun == kLeastBlock);
  with_type(blocks.type, [&, count = blocks.count]<class Input>(Input) {
    const Turned<Input> turned(blocks);
    for (ptrdiff_t block = 0; block < count; ++block) {
      float sum = sums[block];
      PDLQ_UNROLL
      for (ptrdiff_t i = 0; i < kSumRun; ++i) sum = add_square(sum, turned.value(i, block));
      sums[block] = sum;
    }
  });
}

[[gnu::flatten]] void Portable::normalize(const Blocks& rows, const float* norms, const Operand& weights,
                                          float* __restrict values) {
  with_type(rows.type, [&, rows, weights]<class Input>(Input) {
    with_type(weights.type, [&]<class Weight>(Weight) {
      for (ptrdiff_t row = 0; row < rows.count; ++row, values += rows.width) {
        const uint8_t* from = rows.values + row * rows.width * Input::kSize;
        const float norm = norms[row];
        for (ptrdiff_t i = 0; i < weights.extent.cols; ++i)
          values[i] = pdlq::normalize(Input::value(from, i), norm, Weight::value(weights.first, i));
        std::fill(values + weights.extent.cols, values + rows.width, 0.0F);
      }
    });
  });
}

void Portable::transpose(const Operand& from, uint8_t* to, int pitch) {
  size_of(from.type) == 2 ? transpose_strips<uint16_t>(from, to, pitch)
                          : transpose_strips<uint32_t>(from, to, pitch);
}

[[gnu::flatten]] void Portable::add_errors(const Recipe& recipe, const Blocks& blocks,
                                           std::span<const Trial> trials) {
  const int count = round_up(blocks.size(), kPieceShift) / kLeastBlock;
  alignas(64) std::array<float, kRun> columns;
  const auto at = [&](ptrdiff_t row, ptrdiff_t column) -> float& {
    return columns[static_cast<size_t>(row * kColumns + column)];
  };
  with_type(blocks.type, [&, saturates = recipe.saturates != 0]<class Input>(Input) {
    const Turned<Input> turned(blocks);
    const auto fill = [&](auto cleaned) {
      for (ptrdiff_t column = 0; column < count; ++column) {
        PDLQ_UNROLL
        for (ptrdiff_t row = 0; row < kLeastBlock; ++row)
          at(row, column) = cleaned(turned.value(row, column));
      }
    };
    saturates ? fill([](float value) { return nan_to_zero(value); })
              : fill([](float value) { return value; });
  });
  for (const Trial trial : trials) {
    const auto add = [&](auto error) {
      PerBlock<float> sums;
      for (ptrdiff_t column = 0; column < count; ++column)
        sums[static_cast<size_t>(column)] = pairwise_sum<kLeastBlock>(
            [&](ptrdiff_t row) { return error(at(row, column), trial.factors[column], column); });
      std::copy_n(sums.begin(), count, trial.errors);
    };
    if (recipe.element != Element::kInt4) {
      add([](float value, float factor, ptrdiff_t) { return squared_error(E2m1{}, value * factor, 0); });
    } else if (trial.zeros == nullptr) {
      add([](float value, float step, ptrdiff_t) { return squared_error(Int4{}, value / step, 0); });
    } else {
      add([=](float value, float step, ptrdiff_t column) {
        return squared_error(Int4{}, value / step, trial.zeros[column]);
      });
    }
  }
}

}  // namespace pdlq::cpu
