// One tensor of a test, described apart from any memory, and seeded ways to make many.
#pragma once

#include <array>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include "support/recipes.h"

namespace pdlq::test {

constexpr std::array<std::int32_t, 3> kTypes = {PDLQ_TYPE_BF16, PDLQ_TYPE_FP16, PDLQ_TYPE_FP32};

enum class Fill : std::uint8_t {
  kOrdinary,   // rows of differing magnitude, with runs of zeros and outliers
  kExtreme,    // also subnormal and huge rows
  kNonfinite,  // also NaN and Inf
};
enum class Split : std::uint8_t { kNone, kOffsets, kCounts };
enum class Residual : std::uint8_t { kNone, kInPlace, kSeparate };

// A gap is the elements between rows; a shift, the elements by which a buffer starts past alignment.
struct Spacing {
  std::int64_t gap = 0;
  std::int64_t shift = 0;
};

struct Case {
  Recipe recipe = {};
  std::int64_t rows = 1;
  std::int64_t cols = 1;
  std::int32_t type = PDLQ_TYPE_BF16;

  std::vector<float> values;  // row by row, cut toward zero to `type`; if empty, made from the next two
  std::uint64_t seed = 0;
  Fill fill = Fill::kOrdinary;

  Spacing input;  // also of the residual, the weight and the dequantized output
  Spacing codes;
  std::optional<Spacing> transposed_codes;  // if not as the plain ones
  Spacing scales;                           // the gap applies only where the header allows a stride

  Split split = Split::kNone;
  std::vector<std::int32_t> sizes;  // the offsets or counts; dead rows hold NaN
  std::int64_t expected_rows = 0;

  // Under `hadamard` each of these holds for both outputs.
  std::vector<float> given_scale;
  std::vector<float> given_amax;
  bool amax = false;
  std::int64_t share_id = 0;

  Residual residual = Residual::kNone;
  std::int32_t weight_type = 0;  // 0: no weight
  float epsilon = 0;

  float limit = 0;
  float alpha = 0;
  float beta = 0;
  float amax_cap = 0;
  std::int32_t kept_type = 0;  // if set, that of values_out
  std::vector<float> grad;     // as `values`
  std::int64_t seed_offset = 0;

  std::int32_t slots_type = 0;  // if set, see slots_of
  std::int64_t pages = 0;
  std::int64_t page_rows = 0;
  std::int64_t page_gap = 0;

  std::int32_t decoded_type = 0;  // if set, the result is also dequantized, to this type
};

std::string name_of(const Case& c);

inline std::int64_t output_cols(const Case& c) { return c.cols / input_width(c.recipe); }

// The live rows of a segment, after clamping. A tensor that is not split is one segment.
struct Segment {
  std::int64_t first = 0;
  std::int64_t rows = 0;
};
std::vector<Segment> segments_of(const Case& c);

// The same in the outputs, where pad_rows may have moved them and added rows.
std::vector<Segment> padded_segments_of(const Case& c);

// One for each row. None is named twice, and some are out of range.
std::vector<std::int64_t> slots_of(const Case& c);

// The gradient that goes with the case's input, as a case.
inline Case grad_of(const Case& c) {
  return {.rows = c.rows, .cols = c.cols / 2, .type = c.type, .values = c.grad, .seed = c.seed + 3};
}

// Every row's values, dead ones too, each exact in the case's type.
std::vector<float> values_of(const Case& c);

inline std::int64_t size_of(std::int64_t type) { return type == PDLQ_TYPE_FP32 ? 4 : 2; }
float from_bits(std::uint32_t bits, std::int32_t type);
std::uint32_t to_bits(float value, std::int32_t type);  // cuts toward zero

// SplitMix64, because the standard distributions differ between libraries and a seed must name one case.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27U)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31U);
  }
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool one_in(std::uint64_t n) { return next() % n == 0; }
  template <class Range>
  auto pick(const Range& choices) {
    return choices[next() % std::size(choices)];
  }

 private:
  std::uint64_t state_;
};

// The simplest valid case that quantizes `rows` x `cols` values, whatever the prologue.
Case simple_case(const Recipe& recipe, std::int64_t rows, std::int64_t cols, std::uint64_t seed = 0);

// The case as pdlq_amax_group takes it.
inline Case for_amax(Case c) {
  c.given_scale = c.given_amax = {};
  c.decoded_type = 0;
  c.amax = true;
  return c;
}

// A simple case of 512 columns for each number of rows.
std::vector<Case> with_rows(const std::vector<std::int64_t>& rows, const Recipe& recipe = {});

// As engines pass them: bf16, dense, aligned, and a multiple of 128 wide. These get the fastest kernels.
Case tidy_case(Random& random, const Recipe& recipe, std::int64_t max_rows = 300);

// Any shape, type, spacing, values and options that the recipe allows.
Case random_case(Random& random, const Recipe& recipe, std::int64_t max_rows = 300);

// Any of the recipe's options from pad_rows on, and of the tensor's from `limit` on, that go with the rest.
void add_further_options(Random& random, Case& c);

// Splits the rows into `count` segments of random sizes, some empty. For counts, `rows` becomes a slab.
void split_randomly(Random& random, Case& c, Split split, std::int64_t count);

// Mixed recipes, with runs of one recipe, empty tensors and shared amaxes.
std::vector<Case> random_group(Random& random, std::size_t count, std::int64_t max_rows = 300);

// Tensors with dynamic whole-tensor scales, more than a GPU holds at once.
std::vector<Case> held_group(const Recipe& recipe, std::int32_t type = PDLQ_TYPE_BF16);

}  // namespace pdlq::test
