#include "support/model.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "support/job.h"

namespace pdlq::test {
namespace {

std::int64_t round_up(std::int64_t n, std::int64_t multiple) {
  return (n + multiple - 1) / multiple * multiple;
}

struct Extent {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
};

Extent scales_of(const Recipe& recipe, Extent values) {
  if (recipe.block == PDLQ_BLOCK_TENSOR) return {.rows = 1, .cols = 1};
  if (values.rows * values.cols == 0) return {};
  return {.rows = scale_row_of(recipe, values.rows - 1) + 1,
          .cols = scale_col_of(recipe, values.cols - 1) + 1};
}

Extent padded(std::int32_t layout, Extent e) {
  const std::array<Extent, 6> multiples = {{{1, 1}, {1, 4}, {4, 1}, {4, 4}, {128, 4}, {1, 1}}};
  const Extent multiple = multiples.at(static_cast<std::size_t>(layout));
  return {.rows = round_up(e.rows, multiple.rows), .cols = round_up(e.cols, multiple.cols)};
}

std::int64_t scale_index(std::int32_t layout, Extent matrix, std::int64_t stride, std::int64_t r,
                         std::int64_t c) {
  const Extent full = padded(layout, matrix);
  switch (layout) {
    case PDLQ_LAYOUT_COL_MAJOR:
    case PDLQ_LAYOUT_COL_MAJOR_4: return (c * std::max(stride, full.rows)) + r;
    case PDLQ_LAYOUT_PACKED_UE8M0: return (((c / 4 * std::max(stride, full.rows)) + r) * 4) + (c % 4);
    case PDLQ_LAYOUT_SWIZZLED_128X4:
      return (r / 128 * 128 * full.cols) + (c / 4 * 512) + (r % 32 * 16) + (r % 128 / 32 * 4) + (c % 4);
    default: return (r * std::max(stride, full.cols)) + c;
  }
}

// One output of one segment, as a case of its own.
Case alone(const Case& c, const std::vector<float>& values, std::size_t index, Segment segment, bool turned) {
  Case plain = {
      .recipe = c.recipe,
      .rows = segment.rows,
      .cols = c.cols,
      .type = c.type,
      .seed = c.seed,
      .amax = c.amax,
      .residual = c.residual,
      .weight_type = c.weight_type,
      .epsilon = c.epsilon,
      .limit = c.limit,
      .alpha = c.alpha,
      .beta = c.beta,
      .amax_cap = c.amax_cap,
      .kept_type = c.kept_type,
      .seed_offset = c.recipe.rounding != 0 ? c.seed_offset + (2 * static_cast<std::int64_t>(index)) : 0,
      .decoded_type = c.decoded_type};
  plain.recipe.layout = PDLQ_LAYOUT_ROW_MAJOR;
  if (!turned) plain.recipe.hadamard = 0;
  plain.recipe.transposed = plain.recipe.hadamard != 0 ? PDLQ_TRANSPOSED_ONLY : PDLQ_TRANSPOSED_NO;
  if (!c.given_scale.empty()) plain.given_scale = {c.given_scale[index]};
  if (!c.given_amax.empty()) plain.given_amax = {c.given_amax[index]};

  const float* first = values.data() + (segment.first * c.cols);
  if (segment.rows * c.cols == 0) {  // Its whole-tensor scale is that of zeros.
    plain.rows = 16;
    plain.cols = 2;
    plain.values = {0, 0};
    plain.grad = {0};
    plain.residual = Residual::kNone;
  } else if (c.recipe.prologue != PDLQ_PROLOGUE_NONE || plain.recipe.hadamard != 0 ||
             c.recipe.asymmetric != 0 || !has_signed_codes(c.recipe)) {
    plain.values.assign(first, first + (segment.rows * c.cols));
    if (takes(c.recipe, "grad")) {
      plain.grad = values_of(grad_of(c));
      plain.grad.erase(plain.grad.begin(), plain.grad.begin() + (segment.first * c.cols / 2));
    }
    if (turned) plain.recipe.transposed = PDLQ_TRANSPOSED_ONLY;
  } else {
    plain.type = PDLQ_TYPE_FP32;
    const std::int64_t rows = round_up(segment.rows, std::max(std::exchange(plain.recipe.pad_rows, 0), 1));
    if (turned && c.recipe.rounding != 0) plain.seed_offset += 1;
    plain.rows = turned ? c.cols : rows;
    plain.cols = round_up(turned ? rows : c.cols, 32);
    plain.values.resize(static_cast<std::size_t>(plain.rows * plain.cols));
    float* to = plain.values.data();
    for (std::int64_t row = 0; row < segment.rows; ++row) {
      for (std::int64_t col = 0; col < c.cols; ++col) {
        to[turned ? (col * plain.cols) + row : (row * plain.cols) + col] = first[(row * c.cols) + col];
      }
    }
  }
  return plain;
}

// Places a tensor's plain or transposed output, one segment after another.
class Placer {
 public:
  Placer(Bytes& image, const Member& member, bool turned)
      : image_(image.data()), member_(&member), spec_(&member.spec), turned_(turned) {}

  // `segment` is the one of the outputs.
  void add(const Case& plain, Segment input, Segment segment) {
    const Group group({plain});
    const Bytes result = run_on_cpu(group);
    from_image_ = result.data();
    from_ = group.members().data();
    const bool from_turned = plain.recipe.transposed == PDLQ_TRANSPOSED_ONLY;
    const Extent live = oriented(segment.rows);

    if (spec_->slots_type == 0) {
      place_codes(from_turned ? kTransposedCodes : kCodes, segment);
      place_scales(from_turned ? kTransposedScales : kScales, segment);
      const std::int64_t pitch = member_->regions[kZeroPoints].pitch;
      copy_rows(kZeroPoints, kZeroPoints, segment.first * pitch, {.rows = live.rows, .cols = pitch});
    }
    for (const Slot slot : {kGlobalScale, kAmax, kTransposedGlobalScale, kTransposedAmax})
      copy_rows(slot, slot, 4 * index_, {.rows = 1, .cols = 4});
    copy_rows(kValuesOut, kValuesOut, input.first * member_->regions[kValuesOut].pitch,
              {.rows = input.rows, .cols = 2 * output_cols(*spec_)});
    if (const Region& sizes = member_->regions[kSizesOut]; sizes.bytes > 0) {
      const auto size =
          static_cast<std::int32_t>(segment.rows + (spec_->split == Split::kOffsets ? segment.first : 0));
      std::memcpy(image_ + sizes.offset + (4 * index_), &size, sizeof size);
    }
    const Slot sum = spec_->residual == Residual::kInPlace ? kResidual : kResidualOut;
    copy_rows(sum, sum, 0, {.rows = input.rows, .cols = live.cols * size_of(spec_->type)});
    if (turned_ == (spec_->recipe.transposed == PDLQ_TRANSPOSED_ONLY)) {
      copy_rows(kDecoded, kDecoded, segment.first * member_->regions[kDecoded].pitch,
                {.rows = live.rows, .cols = live.cols * size_of(spec_->decoded_type)});
    }
    if (spec_->slots_type != 0) place_at_slots();
    ++index_;
  }

 private:
  [[nodiscard]] Extent oriented(std::int64_t rows) const {
    return turned_ ? Extent{output_cols(*spec_), rows} : Extent{rows, output_cols(*spec_)};
  }

  // The rows that a segment's own block is laid out for.
  [[nodiscard]] std::int64_t capacity(Segment segment) const {
    return spec_->split == Split::kCounts ? spec_->rows / std::ssize(spec_->sizes) : segment.rows;
  }

  [[nodiscard]] std::int64_t code_bytes(std::int64_t cols) const {
    return is_fp4(spec_->recipe) ? (cols + 1) / 2 : cols;
  }

  void copy_rows(Slot to, Slot from, std::int64_t start, Extent bytes, std::int64_t pitch = 0) const {
    const Region& target = member_->regions[to];
    const Region& source = from_->regions[from];
    if (target.bytes == 0 || source.bytes == 0) return;
    for (std::int64_t row = 0; row < bytes.rows; ++row) {
      std::copy_n(from_image_ + source.offset + (row * source.pitch), bytes.cols,
                  image_ + target.offset + start + (row * (pitch > 0 ? pitch : target.pitch)));
    }
  }

  void place_at_slots() {
    const bool has_one_scale = spec_->recipe.block == PDLQ_BLOCK_TENSOR;
    if (has_one_scale) copy_rows(kScales, kScales, 0, {.rows = 1, .cols = 4});
    const std::vector<std::int64_t> slots = slots_of(*spec_);
    for (std::int64_t row = 0; row < spec_->rows * std::min<std::int64_t>(spec_->cols, 1); ++row) {
      const std::int64_t slot = slots[static_cast<std::size_t>(row)];
      if (slot < 0 || slot >= member_->shape.slot_count) {
        const Region& decoded = member_->regions[kDecoded];
        if (decoded.bytes > 0)
          std::fill_n(image_ + decoded.offset + (row * decoded.pitch), output_cols(*spec_) * decoded.element,
                      0);
        continue;
      }
      const auto copy_row = [&](Slot buffer, std::int64_t elements, std::int64_t page_gap) {
        const Region& target = member_->regions[buffer];
        const Region& source = from_->regions[buffer];
        if (target.bytes == 0) return;
        const std::int64_t start =
            (slot * target.pitch) + (slot / spec_->page_rows * page_gap * target.element);
        std::copy_n(from_image_ + source.offset + (row * source.pitch), elements * target.element,
                    image_ + target.offset + start);
      };
      copy_row(kCodes, member_->sizes.codes_row_bytes, spec_->page_gap);
      if (!has_one_scale) copy_row(kScales, member_->sizes.scale_cols, spec_->page_gap);
      copy_row(kZeroPoints, member_->sizes.scale_cols, 0);
    }
  }

  void place_codes(Slot from, Segment segment) {
    const Extent live = oriented(segment.rows);
    const Extent bytes = {.rows = live.rows, .cols = code_bytes(live.cols)};
    if (!turned_) {
      copy_rows(kCodes, from, segment.first * member_->regions[kCodes].pitch, bytes);
      return;
    }
    const std::int64_t pitch =
        std::max(member_->shape.transposed_codes_stride, code_bytes(capacity(segment)));
    copy_rows(kTransposedCodes, from, codes_before_, bytes, pitch);
    codes_before_ += live.rows * pitch;
  }

  void place_scales(Slot from, Segment segment) {
    const Recipe& recipe = spec_->recipe;
    const Region& target = member_->regions[turned_ ? kTransposedScales : kScales];
    const std::int64_t stride =
        turned_ ? member_->shape.transposed_scales_stride : member_->shape.scales_stride;
    const bool swizzled = recipe.layout == PDLQ_LAYOUT_SWIZZLED_128X4;
    const bool one_matrix =
        spec_->split == Split::kOffsets && !turned_ && !swizzled && !scales_span_rows(recipe);
    const Extent matrix = scales_of(recipe, oriented(one_matrix ? member_->sizes.rows : capacity(segment)));
    const Extent live = scales_of(recipe, oriented(segment.rows));
    const Extent full = padded(recipe.layout, matrix);
    const std::int64_t first = one_matrix ? segment.first : 0;

    // Padding is written only beside live scales.
    Extent written = swizzled ? padded(recipe.layout, live) : live;
    if (stride == 0 && live.rows > 0 && first + live.rows == matrix.rows) written.rows = full.rows - first;
    if (stride == 0 && live.cols == matrix.cols) written.cols = full.cols;

    const Region& source = from_->regions[from];
    const std::int64_t size = scale_size(recipe);
    for (std::int64_t r = 0; r < written.rows && target.bytes > 0; ++r) {
      for (std::int64_t c = 0; c < written.cols; ++c) {
        std::uint32_t bits = 0;
        if (r < live.rows && c < live.cols) {
          std::memcpy(&bits, from_image_ + source.offset + (r * source.pitch) + (c * source.element),
                      static_cast<std::size_t>(source.element));
        }
        if (source.element > size) bits >>= 23U;  // A float32 power of two, as E8M0.
        const std::int64_t index = scales_before_ + scale_index(recipe.layout, matrix, stride, first + r, c);
        std::memcpy(image_ + target.offset + (index * size), &bits, static_cast<std::size_t>(size));
      }
    }
    if (!one_matrix) scales_before_ += full.rows * full.cols;
  }

  std::uint8_t* image_;
  const Member* member_;
  const Case* spec_;
  bool turned_;
  const std::uint8_t* from_image_ = nullptr;
  const Member* from_ = nullptr;
  std::int64_t index_ = 0;
  std::int64_t codes_before_ = 0;
  std::int64_t scales_before_ = 0;
};

}  // namespace

Bytes expected_image(const Group& group) {
  Bytes image = group.image();
  for (const Member& member : group.members()) {
    const Case& c = member.spec;
    const std::vector<float> values = values_of(c);
    const std::vector<Segment> segments = segments_of(c);
    const std::vector<Segment> padded_segments = padded_segments_of(c);
    for (const bool turned : {false, true}) {
      if (c.recipe.transposed == (turned ? PDLQ_TRANSPOSED_NO : PDLQ_TRANSPOSED_ONLY)) continue;
      Placer placer(image, member, turned);
      for (std::size_t i = 0; i < segments.size(); ++i)
        placer.add(alone(c, values, i, segments[i], turned), segments[i], padded_segments[i]);
    }
  }
  return image;
}

}  // namespace pdlq::test
