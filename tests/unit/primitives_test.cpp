// The hand-written loops against the portable ones, which are the shared numerics but for stochastic
// rounding.
#ifdef __x86_64__
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "cpu/loops.h"
#include "cpu/portable.h"
#include "cpu/stored.h"
#include "cpu/x86/primitives.h"

namespace pdlq::cpu {
namespace {

using Bytes = std::vector<uint8_t>;

// Every finite 16-bit value. Float32 has each top half, which holds every tie, and its two neighbours.
Bytes finite_values(Type type) {
  Bytes values;
  const auto add = [&](uint32_t bits) {
    if (!is_finite(magnitude(widen(type, bits)))) return;
    for (int byte = 0; byte < size_of(type); ++byte) values.push_back(static_cast<uint8_t>(bits >> 8 * byte));
  };
  for (uint32_t top = 0; top < 1U << 16; ++top) {
    if (type != Type::kFp32) add(top);
    for (uint32_t step = 0; type == Type::kFp32 && step < 3; ++step) add((top << 16) + step - 1);
  }
  values.resize(static_cast<size_t>(round_up(static_cast<int>(values.size()), 14)));
  return values;
}

Bytes noise(int size) {
  Bytes bytes(static_cast<size_t>(size));
  std::mt19937 random(static_cast<uint32_t>(size));
  std::ranges::generate(bytes, [&] { return static_cast<uint8_t>(random()); });
  return bytes;
}

// Calls `visit(blocks)` for each run of the values.
template <class Visitor>
void for_each_run(Type type, int width, Visitor visit) {
  const Bytes values = finite_values(type);
  for (size_t at = 0; at < values.size(); at += static_cast<size_t>(kRun * size_of(type)))
    visit(Blocks{type, &values[at], kRun / width, width});
}

class Primitives : public testing::TestWithParam<Type> {
 protected:
  void SetUp() override {
    if (best_isa() == Isa::kBaseline) GTEST_SKIP() << "this processor has no AVX2";
  }

  // `run(primitives, output)` must fill `count` words alike.
  template <class Word, class Run>
  static bool agree(int count, Run run) {
    std::vector<Word> portable(static_cast<size_t>(count));
    std::vector<Word> x86(portable.size());
    run(Portable{}, portable.data());
    run(X86{}, x86.data());
    return std::memcmp(portable.data(), x86.data(), x86.size() * sizeof(Word)) == 0;
  }
};

TEST_P(Primitives, EncodeEveryValueAlike) {
  const Recipe dividing = {.element = Element::kE4m3, .rule = {.formula = Formula::kVllmRow}};
  for (const Recipe& recipe :
       {Recipe{Element::kE4m3}, Recipe{Element::kE5m2}, Recipe{Element::kE2m1}, Recipe{Element::kInt8},
        Recipe{Element::kInt4}, Recipe{.element = Element::kInt8, .affine = 1}, dividing}) {
    for (const float step : {1.0F, 3.7F, 0x1p-20F, 1e30F}) {
      if (recipe == dividing && step < 1) continue;  // which takes no infinite quotient
      Scales scales;
      for (size_t block = 0; block < scales.stored.size(); ++block) {
        const float own = step == 1 ? 1 : step * static_cast<float>(1 + block % 3);
        scales.set(block, {to_bits(own), 1 / own, false, 0, static_cast<float>(block % 5) - 2});
      }
      const auto check = [&](const Blocks& blocks) {
        ASSERT_TRUE(agree<uint8_t>(code_bytes(recipe.element, kRun),
                                   [&](auto primitives, uint8_t* codes) {
                                     primitives.encode(recipe, blocks, scales, nullptr, {},
                                                       {Type::kAbsent, codes, 0, {1, kRun}});
                                   }))
            << "element " << static_cast<int>(recipe.element) << ", step " << step << ", width "
            << blocks.width;
      };
      for (const int width : {16, 32, 64, kPiece, 4 * kPiece}) for_each_run(GetParam(), width, check);
    }
  }
}

TEST_P(Primitives, RoundEveryValueAsTheNumericsDoUnderEveryByteOfNoise) {
  const Recipe dividing = {.element = Element::kE4m3, .rule = {.formula = Formula::kVllmRow}};
  Scales scales;
  for (size_t block = 0; block < scales.stored.size(); ++block) scales.set(block, {to_bits(1.0F), 1, false});
  Bytes bytes = noise(kRun);
  for (int turn = 0; turn < 256; ++turn) {
    for (uint8_t& byte : bytes) ++byte;
    for_each_run(GetParam(), turn % 2 == 0 ? kLeastBlock : kPiece, [&](const Blocks& blocks) {
      for (const Recipe& recipe : {Recipe{Element::kE4m3}, Recipe{Element::kE2m1}, dividing}) {
        Bytes expected(kRun);
        kAvx2Loops.encode_any(recipe, blocks, scales, bytes.data(), kRun,
                              {Type::kAbsent, expected.data(), 0, {1, kRun}});
        for (const auto encode : {Portable::encode, X86::encode}) {
          Bytes codes(kRun);
          encode(recipe, blocks, scales, bytes.data(), {}, {Type::kAbsent, codes.data(), 0, {1, kRun}});
          ASSERT_TRUE(codes == expected)
              << "element " << static_cast<int>(recipe.element) << ", turn " << turn;
        }
      }
    });
  }
}

TEST_P(Primitives, DecodeEveryFiniteCodeAlike) {
  constexpr int kBlocks = 8;
  for (const Element element :
       {Element::kE4m3, Element::kE5m2, Element::kE2m1, Element::kInt8, Element::kInt4}) {
    Bytes codes(kRun);
    std::iota(codes.begin(), codes.end(), uint8_t{0});
    const uint32_t top = element == Element::kE4m3 ? 0x7E : element == Element::kE5m2 ? 0x7B : 0x7F;
    std::ranges::replace_if(codes, [=](uint8_t code) { return (code & 0x7FU) > top; }, uint8_t{0});
    // From 1 down to the subnormals of every type, through steps that make ties.
    for (uint32_t bits = to_bits(1.0F); bits >= 0x40000; bits -= 0x3F000) {
      std::array<float, kBlocks> steps{};
      const std::array<float, kBlocks> zeros = {0, 1, -7, 300, 0, 0, -2, 0};
      for (uint32_t block = 0; block < kBlocks; ++block) steps[block] = from_bits(bits - block * 0x8000);
      steps[1] = -steps[1];
      const Steps all = {steps.data(), zeros.data(),
                         element == Element::kE2m1 && bits % 0x2000 == 0 ? 0.3F : 1};
      for (const Blocks blocks : {Blocks{GetParam(), codes.data(), kBlocks, kRun / kBlocks},
                                  Blocks{GetParam(), codes.data(), kBlocks, kLeastBlock},
                                  Blocks{GetParam(), codes.data(), kBlocks - 1, kLeastBlock}}) {
        const int bytes = blocks.size() * size_of(GetParam());
        const auto decode = [&](auto primitives, uint8_t* values) {
          std::array<uint8_t, kRun * sizeof(float)> pieces{};
          primitives.decode(element, blocks, all, {}, pieces.data());
          std::copy_n(pieces.begin(), bytes, values);
        };
        ASSERT_TRUE(agree<uint8_t>(bytes, decode))
            << "element " << static_cast<int>(element) << ", step " << steps[0] << ", size " << blocks.size();
      }
    }
  }
}

TEST_P(Primitives, FindTheSameMaximaInBlocksOfEveryWidth) {
  for (int width = kLeastBlock; width <= kRun; width += kLeastBlock) {
    for (const int count : {1, 7, 8, 19}) {
      const Bytes values = noise(count * width * size_of(GetParam()));
      for (const Key key : {Key::kMagnitude, Key::kHigh, Key::kLow}) {
        ASSERT_TRUE(agree<uint32_t>(round_up(count, 3),
                                    [&](auto primitives, uint32_t* maxima) {
                                      primitives.find_maxima({GetParam(), values.data(), count, width}, key,
                                                             maxima);
                                    }))
            << count << " blocks of " << width;
      }
    }
  }
}

TEST_P(Primitives, AddTheSameSquaresForEveryValue) {
  const auto adds_alike = [](const Blocks& blocks) {
    return agree<float>(kRun / kLeastBlock, [&](auto primitives, float* sums) {
      primitives.add_squares(blocks, sums);
      primitives.add_squares(blocks, sums);  // to sums that are not zero
    });
  };
  for_each_run(GetParam(), kLeastBlock, [&](const Blocks& blocks) { ASSERT_TRUE(adds_alike(blocks)); });

  const Bytes finite = finite_values(GetParam());
  const ptrdiff_t bytes = ptrdiff_t{kLeastBlock} * size_of(GetParam());
  for (int count = 1; count <= kPiece / kLeastBlock; ++count) {
    Bytes piece(static_cast<size_t>(kPiece * size_of(GetParam())));
    std::copy_n(finite.begin() + std::ssize(finite) / 4, count * bytes, piece.begin());
    EXPECT_TRUE(adds_alike({GetParam(), piece.data(), count, kLeastBlock})) << count << " blocks";
  }
}

TEST_P(Primitives, NormalizeEveryValueAlike) {
  constexpr int kWidth = kRun / 4;
  const std::array norms = {1.0F, 0.37F, 0x1p-20F, 0x1.8p-1F};
  for (const Type type : {Type::kBf16, Type::kFp16, Type::kFp32}) {
    const Bytes finite = finite_values(type);
    std::mt19937 random(static_cast<uint32_t>(type));
    for_each_run(GetParam(), kWidth, [&](const Blocks& rows) {
      const size_t first = random() % (finite.size() / static_cast<size_t>(size_of(type)) - kWidth);
      for (const int cols : {1, 8, 27, kWidth - 1, kWidth}) {
        const Operand weights = {type, &finite[first * static_cast<size_t>(size_of(type))], 0, {1, cols}};
        ASSERT_TRUE(agree<float>(kRun,
                                 [&](auto primitives, float* values) {
                                   std::fill_n(values, kRun, 1.0F);  // the gaps must be zeroed
                                   primitives.normalize(rows, norms.data(), weights, values);
                                 }))
            << cols << " weights of type " << static_cast<int>(type);
      }
    });
  }
}

TEST_P(Primitives, OpenEveryGateAlike) {
  const auto check = [](const Operand& first, const Operand& second) {
    constexpr int kPitch = kRun / 2;
    const std::array gates = {Gate{7, 1.702F, 1}, Gate{INFINITY, -0.5F, -2}, Gate{0.1F, 1, -0.0F}};
    for (const auto& [prologue, gate] :
         std::initializer_list<std::pair<Prologue, const Gate*>>{{Prologue::kGeglu, nullptr},
                                                                 {Prologue::kSwiglu, nullptr},
                                                                 {Prologue::kSwiglu, gates.data()},
                                                                 {Prologue::kSwiglu, &gates[1]},
                                                                 {Prologue::kSwiglu, &gates[2]}}) {
      std::vector<float> expected(kRun, 1);
      std::vector<float> values(kRun, 1);
      kBaselineLoops.activate(prologue, gate, first, second, kPitch, expected.data());
      ASSERT_TRUE(X86::open_gates(prologue, gate, first, second, kPitch, values.data()));
      const auto bits = [](float value) { return narrow(Type::kFp32, value); };  // every NaN alike
      ASSERT_TRUE(std::ranges::equal(values, expected, {}, bits, bits))
          << "prologue " << static_cast<int>(prologue);
    }
  };
  const Type type = GetParam();
  Bytes any = noise(kRun * size_of(type));
  with_type(type, [&]<class Input>(Input) {
    ptrdiff_t at = 0;
    for (const float odd : {NAN, INFINITY, -INFINITY, 0.0F, -0.0F}) Input::set(any.data(), at++, odd);
  });
  for_each_run(type, kRun, [&](const Blocks& blocks) {
    for (const int cols : {kRun / 2, 32}) {
      const Operand each = {type, blocks.values, int64_t{kRun / 2} * size_of(type), {2, cols}};
      const Operand other = {type, any.data(), each.stride, each.extent};
      check(each, other);
      check(other, each);
    }
  });
}

TEST_P(Primitives, TransposeAlike) {
  const int size = size_of(GetParam());
  for (const Extent extent : {Extent{32 / size, 32 / size}, Extent{112, 16}, Extent{kSquare, kSquare}}) {
    const int stride = (extent.cols + 3) * size;
    const Bytes values = noise(extent.rows * stride);
    EXPECT_TRUE(agree<uint8_t>(kSquare * kSquare * size, [&](auto primitives, uint8_t* to) {
      primitives.transpose({GetParam(), values.data(), stride, extent}, to, kSquare);
    }));
  }
}

TEST_P(Primitives, AddTheSameErrorsForEveryValue) {
  PerBlock<float> factors;
  PerBlock<float> zeros;
  for (size_t unit = 0; unit < zeros.size(); ++unit) zeros[unit] = static_cast<float>(unit % 5) - 2;
  const auto check = [&](const Blocks& blocks, const Recipe& recipe) {
    ASSERT_TRUE(agree<float>(kRun / kLeastBlock,
                             [&](auto primitives, float* errors) {
                               const Trial trial = {factors.data(),
                                                    recipe.affine != 0 ? zeros.data() : nullptr, errors};
                               primitives.add_errors(recipe, blocks, {&trial, 1});
                             }))
        << "element " << static_cast<int>(recipe.element) << ", factor " << std::hexfloat << factors[0];
  };
  // The factors beside 1 bring values within a few places of each tie, and of each end of a binade.
  for (const uint32_t middle : {to_bits(1.0F), to_bits(0.37F)}) {
    for (uint32_t bits = middle - 6; bits <= middle + 6; ++bits) {
      factors.fill(from_bits(bits));
      for_each_run(GetParam(), kLeastBlock, [&](const Blocks& blocks) {
        for (const Recipe& recipe :
             {Recipe{Element::kE2m1}, Recipe{Element::kInt4}, Recipe{.element = Element::kInt4, .affine = 1}})
          check(blocks, recipe);
      });
    }
  }
}

TEST_P(Primitives, AddTheSameErrorsOfEachTrialWhereNanCountsAsZero) {
  constexpr size_t kUnits = kRun / kLeastBlock;
  Bytes values(static_cast<size_t>(kRun * size_of(GetParam())));
  with_type(GetParam(), [&]<class Input>(Input) {
    for (int i = 0; i < kRun; ++i)
      Input::set(values.data(), i, i % 7 == 0 ? NAN : static_cast<float>(i % 23) - 9.3F);
  });
  std::array<PerBlock<float>, 2> factors{};
  factors[0].fill(0.7F);
  factors[1].fill(1.9F);
  for (const Element element : {Element::kE2m1, Element::kInt4}) {
    EXPECT_TRUE(agree<float>(2 * kUnits, [&](auto primitives, float* errors) {
      const std::array trials = {Trial{factors[0].data(), nullptr, errors},
                                 Trial{factors[1].data(), nullptr, errors + kUnits}};
      primitives.add_errors({.element = element, .saturates = 1},
                            {GetParam(), values.data(), kUnits, kLeastBlock}, trials);
      EXPECT_TRUE(std::all_of(errors, errors + 2 * kUnits, [](float error) { return error > 0; }));
    }));
  }
}

TEST(DrawNoise, GivesEachRunOfEveryAreaTheBytesOfItsPlace) {
  const Noise source = {0xFEDCBA9876543210, 0x1FFFFFFFF};
  for (int pitch = kNoiseRun; pitch <= kRun; pitch += kNoiseRun) {
    const Area area = {INT32_MAX - kRun / pitch, INT32_MAX - kRun + 1, {kRun / pitch, pitch - 1}};
    std::vector<std::array<uint32_t, 4>> expected;
    for (int row = 0; row < area.extent.rows; ++row) {
      for (int col = 0; col < pitch; col += kNoiseRun)
        expected.push_back(source.at(area.row + row, area.col + col));
    }
    for (const Isa isa : {Isa::kBaseline, best_isa()}) {
      Bytes bytes(kRun);
      loops_for(isa).draw_noise(source, area, pitch, bytes.data());
      ASSERT_EQ(std::memcmp(bytes.data(), expected.data(), expected.size() * kNoiseRun), 0)
          << "pitch " << pitch;
    }
  }
}

constexpr std::array kNames = {"bf16", "fp16", "fp32"};
INSTANTIATE_TEST_SUITE_P(, Primitives, testing::Values(Type::kBf16, Type::kFp16, Type::kFp32),
                         [](const auto& instance) { return kNames[instance.index]; });

}  // namespace
}  // namespace pdlq::cpu
#endif
