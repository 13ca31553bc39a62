#include "support/cases.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <sstream>

namespace pdlq::test {
namespace {

constexpr std::uint32_t kSign = 0x80000000U;
constexpr std::uint32_t kInfinity = 0x7F800000U;

std::uint32_t to_fp16_bits(std::uint32_t bits) {
  const std::uint32_t sign = (bits & kSign) >> 16U;
  const std::uint32_t magnitude = bits & ~kSign;
  if (magnitude >= kInfinity) return sign | 0x7C00U | ((magnitude >> 13U) & 0x3FFU);
  if (magnitude >= 113U << 23U) return sign | std::min((magnitude - (112U << 23U)) >> 13U, 0x7BFFU);
  return sign | static_cast<std::uint32_t>(std::bit_cast<float>(magnitude) * 0x1p24F);
}

std::uint32_t from_fp16_bits(std::uint32_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16U;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  if (magnitude >= 0x7C00U) return sign | kInfinity | (magnitude << 13U);
  if (magnitude >= 0x400U) return sign | ((magnitude << 13U) + (112U << 23U));
  return sign | std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
}

// The float32 exponent field at the top of a row's usual values.
std::int64_t row_exponent(Random& random, const Case& c) {
  if (c.fill == Fill::kOrdinary || !random.one_in(4)) return random.between(118, 132);
  if (c.type == PDLQ_TYPE_FP16) return random.between(102, 142);
  return random.pick(std::array<std::int64_t, 3>{random.between(0, 12), random.between(0, 254), 254});
}

void fill_row(Random& random, const Case& c, float* row) {
  const std::int64_t top = row_exponent(random, c);
  for (std::int64_t col = 0; col < c.cols; ++col) {
    const std::uint64_t bits = random.next();
    const bool outlier = (bits >> 40U) % 512 == 0;
    const std::int64_t exponent = top - static_cast<std::int64_t>(bits >> 61U) + (outlier ? 6 : 0);
    const auto field = static_cast<std::uint32_t>(std::clamp<std::int64_t>(exponent, 0, 254));
    row[col] = std::bit_cast<float>((static_cast<std::uint32_t>(bits) & ~kInfinity) | (field << 23U));
  }
  if (random.one_in(7))
    std::fill_n(row, std::min<std::int64_t>(c.cols - 1, 128), random.one_in(2) ? 0.0F : -0.0F);
  if (c.fill == Fill::kNonfinite && random.one_in(4)) {
    const std::array specials = {kInfinity, kSign | kInfinity, 0x7FC00000U, 0xFFA10000U};
    row[random.between(0, c.cols - 1)] = std::bit_cast<float>(random.pick(specials));
  }
}

template <class T>
void print_list(std::ostream& out, const char* label, const std::vector<T>& list) {
  if (list.empty()) return;
  out << ", " << list.size() << ' ' << label << " {";
  for (std::size_t i = 0; i < std::min<std::size_t>(list.size(), 12); ++i)
    out << (i > 0 ? " " : "") << list[i];
  out << '}';
}

void print_spacing(std::ostream& out, const char* label, const Spacing& spacing) {
  if (spacing.gap != 0) out << ", " << label << " gap " << spacing.gap;
  if (spacing.shift != 0) out << ", " << label << " shift " << spacing.shift;
}

const char* type_name(std::int32_t type) {
  return std::array{"bf16", "fp16", "fp32"}.at(static_cast<std::size_t>(type - PDLQ_TYPE_BF16));
}

}  // namespace

float from_bits(std::uint32_t bits, std::int32_t type) {
  if (type == PDLQ_TYPE_FP16) return std::bit_cast<float>(from_fp16_bits(bits));
  return std::bit_cast<float>(type == PDLQ_TYPE_BF16 ? bits << 16U : bits);
}

std::uint32_t to_bits(float value, std::int32_t type) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (type == PDLQ_TYPE_FP16) return to_fp16_bits(bits);
  return type == PDLQ_TYPE_BF16 ? bits >> 16U : bits;
}

std::vector<float> values_of(const Case& c) {
  std::vector<float> values = c.values;
  values.resize(static_cast<std::size_t>(c.rows * c.cols));
  if (c.values.empty() && c.cols > 0) {
    Random random(c.seed);
    for (std::int64_t row = 0; row < c.rows; ++row) fill_row(random, c, values.data() + (row * c.cols));
  }
  for (float& value : values) value = from_bits(to_bits(value, c.type), c.type);
  return values;
}

std::vector<Segment> segments_of(const Case& c) {
  if (c.split == Split::kNone) return {{.first = 0, .rows = c.rows}};
  std::vector<Segment> segments;
  const std::int64_t slab = c.rows / std::ssize(c.sizes);
  std::int64_t first = 0;
  for (const std::int64_t size : c.sizes) {
    const bool counted = c.split == Split::kCounts;
    const std::int64_t rows =
        std::clamp<std::int64_t>(counted ? size : size - first, 0, counted ? slab : c.rows - first);
    segments.push_back({.first = first, .rows = rows});
    first += counted ? slab : rows;
  }
  return segments;
}

std::vector<Segment> padded_segments_of(const Case& c) {
  std::vector<Segment> segments = segments_of(c);
  const std::int64_t multiple = std::max(c.recipe.pad_rows, 1);
  std::int64_t end = 0;
  for (Segment& segment : segments) {
    segment.rows = (segment.rows + multiple - 1) / multiple * multiple;
    if (c.split == Split::kOffsets) segment.first = end;
    end += segment.rows;
  }
  return segments;
}

std::vector<std::int64_t> slots_of(const Case& c) {
  Random random(c.seed + 4);
  const std::int64_t count = c.pages * c.page_rows;
  std::vector<std::int64_t> slots(static_cast<std::size_t>(std::max(count, c.rows)));
  std::iota(slots.begin(), slots.end(), 0);
  for (std::size_t left = slots.size(); left > 1; --left)
    std::swap(slots[left - 1], slots[random.next() % left]);
  slots.resize(static_cast<std::size_t>(c.rows));
  const std::int64_t far = c.slots_type == PDLQ_TYPE_INT64 ? std::int64_t{1} << 32 : INT32_MAX;
  for (std::int64_t& slot : slots) {
    if (random.one_in(6)) slot = random.pick(std::array{std::int64_t{-1}, count, far, -far});
  }
  return slots;
}

std::string name_of(const Case& c) {
  std::ostringstream out;
  out << name_of(c.recipe) << ", " << type_name(c.type) << " [" << c.rows << ", " << c.cols << ']';
  if (c.values.empty()) {
    const std::array fills = {"ordinary", "extreme", "nonfinite"};
    out << ", " << fills.at(static_cast<std::size_t>(c.fill)) << " values from seed " << c.seed;
  }
  print_spacing(out, "input", c.input);
  print_spacing(out, "codes", c.codes);
  if (c.transposed_codes) print_spacing(out, "transposed codes", *c.transposed_codes);
  print_spacing(out, "scales", c.scales);
  print_list(out, c.split == Split::kCounts ? "counts" : "offsets", c.sizes);
  if (c.expected_rows != 0) out << ", expected_rows " << c.expected_rows;
  print_list(out, "given_scale", c.given_scale);
  print_list(out, "given_amax", c.given_amax);
  if (c.amax) out << ", amax output";
  if (c.share_id != 0) out << ", share_id " << c.share_id;
  if (c.residual != Residual::kNone)
    out << (c.residual == Residual::kInPlace ? ", residual" : ", residual_out");
  if (c.weight_type != 0) out << ", " << type_name(c.weight_type) << " weight";
  if (c.epsilon != 0) out << ", epsilon " << c.epsilon;
  if (c.limit != 0 || c.alpha != 0 || c.beta != 0)
    out << ", gate " << c.limit << ' ' << c.alpha << ' ' << c.beta;
  if (c.amax_cap != 0) out << ", amax_cap " << c.amax_cap;
  if (c.kept_type != 0) out << ", " << type_name(c.kept_type) << " values_out";
  if (c.slots_type != 0)
    out << ", slots in " << c.pages << " pages of " << c.page_rows << ", gap " << c.page_gap;
  if (c.decoded_type != 0) out << ", dequantized to " << type_name(c.decoded_type);
  return out.str();
}

}  // namespace pdlq::test
