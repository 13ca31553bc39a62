#include "support/group.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "support/stored.h"

namespace pdlq::test {
namespace {

constexpr std::int64_t kGuardBytes = 64;
constexpr std::array<const char*, kSlotCount> kSlotNames = {"input",
                                                            "codes",
                                                            "scales",
                                                            "transposed_codes",
                                                            "transposed_scales",
                                                            "global_scale",
                                                            "given_scale",
                                                            "given_amax",
                                                            "amax",
                                                            "segment sizes",
                                                            "residual",
                                                            "residual_out",
                                                            "weight",
                                                            "values_out",
                                                            "slots",
                                                            "sizes_out",
                                                            "zero_points",
                                                            "seed",
                                                            "grad",
                                                            "transposed_global_scale",
                                                            "transposed_given_scale",
                                                            "transposed_given_amax",
                                                            "transposed_amax",
                                                            "dequantized output"};

// The size queries note which pointers are set, and follow none.
Addresses stand_ins(const Member& member) {
  alignas(16) static std::uint8_t anywhere = 0;
  Addresses at = {};
  for (std::size_t slot = 0; slot < kSlotCount; ++slot)
    at[slot] = member.regions[slot].bytes > 0 ? &anywhere : nullptr;
  return at;
}

void query_sizes(Member& member) {
  const pdlq_tensor tensor = tensor_at(member, stand_ins(member));
  if (pdlq_output_sizes(&tensor, sizeof tensor, &member.sizes, sizeof member.sizes) != PDLQ_OK) {
    throw std::runtime_error(std::string(pdlq_last_error()) + "\n  in " + name_of(member.spec));
  }
}

std::int64_t stride_for(std::int64_t dense, const Spacing& spacing) {
  return dense > 0 && spacing.gap > 0 ? dense + spacing.gap : 0;
}

void choose_strides(Member& member) {
  const Case& c = member.spec;
  const pdlq_sizes& dense = member.sizes;
  pdlq_tensor& shape = member.shape;
  const bool whole = c.split == Split::kNone;
  const bool one_matrix =
      c.split == Split::kOffsets && !scales_span_rows(c.recipe) && c.recipe.block != PDLQ_BLOCK_16X16;
  shape.input_stride = stride_for(c.cols, c.input);
  shape.codes_stride = stride_for(dense.codes_row_bytes, c.codes);
  if (whole)
    shape.transposed_codes_stride =
        stride_for(dense.transposed_codes_row_bytes, c.transposed_codes.value_or(c.codes));
  if (c.recipe.layout != PDLQ_LAYOUT_SWIZZLED_128X4 && c.recipe.block != PDLQ_BLOCK_TENSOR) {
    if (whole || one_matrix) shape.scales_stride = stride_for(dense.scales_stride, c.scales);
    if (whole) shape.transposed_scales_stride = stride_for(dense.transposed_scales_stride, c.scales);
  }
  if (c.page_gap == 0) return;
  shape.codes_page_stride = (c.page_rows * std::max(shape.codes_stride, dense.codes_row_bytes)) + c.page_gap;
  if (c.recipe.block != PDLQ_BLOCK_TENSOR)
    shape.scales_page_stride =
        (c.page_rows * std::max(shape.scales_stride, dense.scales_stride)) + c.page_gap;
}

Region matrix(std::int64_t rows, std::int64_t cols, std::int32_t type, const Spacing& spacing) {
  const std::int64_t element = size_of(type);
  const std::int64_t pitch = (cols + spacing.gap) * element;
  const std::int64_t bytes = rows * cols == 0 ? 0 : ((rows - 1) * pitch) + (cols * element);
  return {.offset = spacing.shift * element, .bytes = bytes, .element = element, .pitch = pitch};
}

Region words(std::size_t count) { return {.bytes = 4 * static_cast<std::int64_t>(count), .element = 4}; }

// Sizes every region. Their offsets hold only their shifts so far.
Member measure(const Case& c) {
  Member member{.spec = c};
  member.shape = {.recipe = handle_of(c.recipe), .input_type = c.type, .rows = c.rows, .cols = c.cols};
  member.shape.segments = std::ssize(c.sizes);
  member.shape.expected_rows = c.expected_rows;
  member.shape.share_id = c.share_id;
  member.shape.slots_type = c.slots_type;
  member.shape.slot_count = c.pages * c.page_rows;
  member.shape.page_rows = c.page_rows;
  auto& regions = member.regions;
  regions[kSizes] = words(c.sizes.size());
  const auto on_each_side = [&](Slot plain, Slot transposed, std::size_t count) {
    if (has_plain_scale(c.recipe)) regions[plain] = words(count);
    if (c.recipe.hadamard != 0) regions[transposed] = words(count);
  };
  on_each_side(kGivenScale, kTransposedGivenScale, c.given_scale.size());
  on_each_side(kGivenAmax, kTransposedGivenAmax, c.given_amax.size());
  query_sizes(member);
  choose_strides(member);
  query_sizes(member);

  const pdlq_sizes& sizes = member.sizes;
  const auto codes = [](Spacing spacing, std::int64_t bytes, std::int64_t row_bytes, std::int64_t stride) {
    return Region{.offset = spacing.shift, .bytes = bytes, .pitch = std::max(row_bytes, stride)};
  };
  const auto scales = [&](std::int64_t bytes, std::int64_t stride) {
    const std::int64_t unit = c.recipe.layout == PDLQ_LAYOUT_PACKED_UE8M0 ? 4 : scale_size(c.recipe);
    return Region{.offset = c.scales.shift * unit, .bytes = bytes, .element = unit, .pitch = stride * unit};
  };
  regions[kInput] = matrix(c.rows, c.cols, c.type, c.input);
  regions[kCodes] = codes(c.codes, sizes.codes_bytes, sizes.codes_row_bytes, member.shape.codes_stride);
  regions[kScales] = scales(sizes.scales_bytes, sizes.scales_stride);
  regions[kTransposedCodes] = codes(c.transposed_codes.value_or(c.codes), sizes.transposed_codes_bytes,
                                    sizes.transposed_codes_row_bytes, member.shape.transposed_codes_stride);
  regions[kTransposedScales] = scales(sizes.transposed_scales_bytes, sizes.transposed_scales_stride);

  const std::size_t segments = std::max<std::size_t>(c.sizes.size(), 1);
  if (has_global_scale(c.recipe)) on_each_side(kGlobalScale, kTransposedGlobalScale, segments);
  if (c.amax) on_each_side(kAmax, kTransposedAmax, segments);
  if (c.kept_type != 0) regions[kValuesOut] = matrix(c.rows, output_cols(c), c.kept_type, c.input);
  if (c.slots_type != 0)
    regions[kSlots] = words(static_cast<std::size_t>(c.rows) * (c.slots_type == PDLQ_TYPE_INT64 ? 2 : 1));
  if (c.recipe.pad_rows > 1) regions[kSizesOut] = regions[kSizes];
  regions[kZeroPoints] = {.bytes = sizes.zero_points_bytes, .element = 4, .pitch = 4 * sizes.scale_cols};
  if (c.recipe.rounding == PDLQ_ROUND_STOCHASTIC) regions[kSeed] = words(4);
  if (takes(c.recipe, "grad")) regions[kGrad] = matrix(c.rows, c.cols / 2, c.type, c.input);
  if (c.residual != Residual::kNone) regions[kResidual] = regions[kInput];
  if (c.residual == Residual::kSeparate) regions[kResidualOut] = regions[kInput];
  if (c.weight_type != 0) regions[kWeight] = matrix(1, c.cols, c.weight_type, c.input);
  if (c.decoded_type != 0) {
    const pdlq_quantized decoded = quantized_at(member, {});
    regions[kDecoded] = matrix(decoded.rows, decoded.cols, c.decoded_type, c.input);
  }
  return member;
}

void write_live_rows(Bytes& image, const Region& region, const Case& c) {
  if (region.bytes == 0) return;
  const std::vector<float> values = values_of(c);
  for (const Segment& segment : segments_of(c)) {
    for (std::int64_t row = segment.first; row < segment.first + segment.rows; ++row) {
      std::uint8_t* to = image.data() + region.offset + (row * region.pitch);
      const float* from = values.data() + (row * c.cols);
      for (std::int64_t col = 0; col < c.cols; ++col) {
        const std::uint32_t bits = to_bits(from[col], c.type);
        if (c.type == PDLQ_TYPE_FP32) {
          std::memcpy(to + (4 * col), &bits, 4);
        } else {
          std::memcpy(to + (2 * col), &bits, 2);
        }
      }
    }
  }
}

void write_inputs(Bytes& image, const Member& member) {
  const Case& c = member.spec;
  const auto write_words = [&](Slot slot, const void* from) {
    const Region& region = member.regions[slot];
    copy(Backend::kCpu, image.data() + region.offset, from, static_cast<std::size_t>(region.bytes));
  };
  write_words(kSizes, c.sizes.data());
  for (const Slot slot : {kGivenScale, kTransposedGivenScale}) write_words(slot, c.given_scale.data());
  for (const Slot slot : {kGivenAmax, kTransposedGivenAmax}) write_words(slot, c.given_amax.data());
  // The offset carries into its high word.
  write_words(kSeed, std::array{Random(c.seed).next(), std::uint64_t{UINT32_MAX}}.data());
  if (c.slots_type != 0) {
    const std::vector<std::int64_t> slots = slots_of(c);
    const std::vector<std::int32_t> narrow(slots.begin(), slots.end());
    write_words(kSlots,
                c.slots_type == PDLQ_TYPE_INT64 ? static_cast<const void*>(slots.data()) : narrow.data());
  }
  write_live_rows(image, member.regions[kGrad], grad_of(c));
  write_live_rows(image, member.regions[kInput], c);
  write_live_rows(image, member.regions[kResidual],
                  {.rows = c.rows, .cols = c.cols, .type = c.type, .seed = c.seed + 1});
  write_live_rows(image, member.regions[kWeight],
                  {.cols = c.cols, .type = c.weight_type, .seed = c.seed + 2});
}

// A buffer with the guard bytes that follow it, up to half way to the next.
struct Neighbourhood {
  std::size_t tensor = 0;
  const char* name = "workspace";
  Region region;
};

Neighbourhood nearest_buffer(const Group& group, std::int64_t offset) {
  for (std::size_t tensor = 0; tensor < group.members().size(); ++tensor) {
    for (std::size_t slot = 0; slot < kSlotCount; ++slot) {
      const Region& region = group.members()[tensor].regions[slot];
      if (region.bytes > 0 && offset < region.offset + region.bytes + kGuardBytes) {
        return {.tensor = tensor, .name = kSlotNames[slot], .region = region};
      }
    }
  }
  return {.tensor = group.members().size(), .region = group.workspace()};
}

}  // namespace

pdlq_tensor tensor_at(const Member& member, const Addresses& at) {
  const Case& c = member.spec;
  pdlq_tensor t = member.shape;
  t.input = at[kInput];
  t.codes = at[kCodes];
  t.scales = at[kScales];
  t.transposed_codes = at[kTransposedCodes];
  t.transposed_scales = at[kTransposedScales];
  t.global_scale = reinterpret_cast<float*>(at[kGlobalScale]);
  t.given_scale = reinterpret_cast<float*>(at[kGivenScale]);
  t.given_amax = reinterpret_cast<float*>(at[kGivenAmax]);
  t.amax = reinterpret_cast<float*>(at[kAmax]);
  (c.split == Split::kCounts ? t.counts : t.offsets) = reinterpret_cast<std::int32_t*>(at[kSizes]);
  t.residual = at[kResidual];
  t.residual_out = at[kResidualOut];
  t.weight = at[kWeight];
  if (t.residual != nullptr) t.residual_stride = t.input_stride;
  if (t.residual_out != nullptr) t.residual_out_stride = t.input_stride;
  if (t.weight != nullptr && c.weight_type != c.type) t.weight_type = c.weight_type;
  t.epsilon = c.epsilon;
  t.limit = c.limit;
  t.alpha = c.alpha;
  t.beta = c.beta;
  t.amax_cap = c.amax_cap;
  t.values_out = at[kValuesOut];
  if (t.values_out != nullptr) t.values_out_stride = stride_for(output_cols(c), c.input);
  if (t.values_out != nullptr && c.kept_type != c.type) t.values_out_type = c.kept_type;
  t.slots = at[kSlots];
  t.sizes_out = reinterpret_cast<std::int32_t*>(at[kSizesOut]);
  t.zero_points = reinterpret_cast<std::int32_t*>(at[kZeroPoints]);
  t.seed = reinterpret_cast<std::int64_t*>(at[kSeed]);
  t.seed_offset = c.seed_offset;
  t.grad = at[kGrad];
  if (t.grad != nullptr) t.grad_stride = stride_for(c.cols / 2, c.input);
  t.transposed_global_scale = reinterpret_cast<float*>(at[kTransposedGlobalScale]);
  t.transposed_given_scale = reinterpret_cast<float*>(at[kTransposedGivenScale]);
  t.transposed_given_amax = reinterpret_cast<float*>(at[kTransposedGivenAmax]);
  t.transposed_amax = reinterpret_cast<float*>(at[kTransposedAmax]);
  return t;
}

pdlq_quantized quantized_at(const Member& member, const Addresses& at) {
  const Case& c = member.spec;
  const pdlq_tensor t = tensor_at(member, at);
  const bool turned = c.recipe.transposed == PDLQ_TRANSPOSED_ONLY;
  const std::int64_t rows = c.slots_type != 0 ? c.rows : member.sizes.rows;
  const std::int64_t cols = turned ? rows : output_cols(c);
  pdlq_quantized q = stored_by(t);
  q.output = at[kDecoded];
  q.output_type = c.decoded_type;
  q.rows = turned ? output_cols(c) : rows;
  q.cols = cols;
  q.output_stride = stride_for(cols, c.input);
  if (turned) {
    q.codes = t.transposed_codes;
    q.scales = t.transposed_scales;
    q.codes_stride = t.transposed_codes_stride;
    q.scales_stride = t.transposed_scales_stride;
  }
  if (!has_plain_scale(c.recipe)) q.global_scale = t.transposed_global_scale;
  return q;
}

Group::Group(const std::vector<Case>& cases, Operation operation) : operation_(operation) {
  std::int64_t end = 0;
  const auto place = [&end](Region& region) {
    region.offset += (end + (2 * kGuardBytes) + 255) / 256 * 256;
    end = region.offset + region.bytes;
  };
  std::vector<pdlq_tensor> tensors;
  for (const Case& c : cases) {
    Member& member = members_.emplace_back(measure(c));
    for (Region& region : member.regions) {
      if (region.bytes > 0) place(region);
    }
    tensors.push_back(tensor_at(member, stand_ins(member)));
  }
  std::uint64_t workspace_bytes = 0;
  if (operation == Operation::kQuantize) {
    require(pdlq_workspace_size(context_of(Backend::kCpu), tensors.data(), tensors.size(),
                                sizeof(pdlq_tensor), &workspace_bytes));
  }
  workspace_.bytes = static_cast<std::int64_t>(workspace_bytes);
  place(workspace_);

  image_.assign(static_cast<std::size_t>((end + 511) / 256 * 256), kPrefill);
  for (const Member& member : members_) write_inputs(image_, member);
}

std::string Group::locate(std::int64_t offset) const {
  const auto [tensor, name, region] = nearest_buffer(*this, offset);
  const std::int64_t inside = offset - region.offset;
  std::ostringstream out;
  if (inside < 0 || inside >= region.bytes) {
    out << "GUARD at byte " << inside << " from the " << region.bytes << " bytes of " << name;
  } else {
    const std::int64_t pitch = region.pitch > 0 ? region.pitch : region.bytes;
    out << name << " row " << inside / pitch << " column " << inside % pitch / region.element << " (byte "
        << inside << " of " << region.bytes << ')';
  }
  if (tensor < members_.size()) {
    out << " of tensors[" << tensor << "] of " << members_.size() << " <" << name_of(members_[tensor].spec)
        << '>';
  }
  return out.str();
}

std::string Group::difference(const Bytes& actual, const Bytes& expected) const {
  if (actual == expected) return {};
  if (actual.size() != expected.size()) return "the images differ in size";
  std::ostringstream out;
  auto next = actual.begin();
  for (int shown = 0; shown < 4; ++shown) {
    const auto [got, wanted] = std::mismatch(next, actual.end(), expected.begin() + (next - actual.begin()));
    if (got == actual.end()) break;
    const std::int64_t offset = got - actual.begin();
    const Region region = nearest_buffer(*this, offset).region;
    next = actual.begin() + std::max(offset + 1, region.offset + region.bytes + kGuardBytes);
    std::int64_t count = 0;
    for (std::int64_t i = 0; i < next - got; ++i) count += got[i] != wanted[i] ? 1 : 0;
    out << "\n  " << count << " bytes differ, first 0x" << std::hex << +*got << " for 0x" << +*wanted
        << std::dec << " in " << locate(offset);
  }
  return out.str();
}

}  // namespace pdlq::test
