// Fills one item from its descriptor: first the fields that say what the operands are, then each row of the
// operand table, then the rules that join several.
#pragma once

#include "check/aliases.h"
#include "check/alignment.h"
#include "check/settings.h"
#include "check/twins.h"
#include "model/placement.h"

namespace pdlq {

template <Operation kOperation>
class Checker : Settings<kOperation> {
 public:
  // `side` is the item's, if its tensor has two.
  Checker(size_t index, const pdlq_tensor& tensor, Purpose purpose, Item& item, Side side)
      : Settings<kOperation>(index, tensor, purpose, item, side) {}

  [[gnu::flatten]] void run() {
    this->read_settings();
    for_each_operand([this]<size_t kRow> { this->template operand<kRow>(); });
    residual_in_place();
    if (item_.scheme.slots != Slots::kNone) page_strides();
    if (kOperation == Operation::kAmax && tensor_.transposed_amax == nullptr)
      fields_.required(recipe_.hadamard != 0 ? "transposed_amax" : "amax", tensor_.amax);
    if (kOperation != Operation::kDequantize) item_.aligned = is_aligned(item_);
    if (has_alias_ && has_buffers_) check_aliases(kOperation, item_);
  }

 private:
  using Base = Settings<kOperation>;
  using Base::fields_, Base::has_buffers_, Base::item_, Base::job_, Base::needs_data, Base::recipe_,
      Base::side_, Base::tensor_, Base::unused;

  void residual_in_place() {
    if (!recipe_.normalizes() || tensor_.residual_out != nullptr) return;
    job_.residual_out = job_pointer(job_.residual);
    job_.residual_out_stride = job_.residual_stride;
  }

  void page_strides() {
    Pages& pages = job_.pages;
    const auto stride = [&](const char* field, int64_t given, int64_t row_stride, int64_t width) {
      if (given == 0) return pages.rows * row_stride;
      if (tensor_.page_rows == 0) fields_.unused(field, given, "without page_rows");
      return fields_.stride(field, given, pages.slot_count / pages.rows,
                            (pages.rows - 1) * row_stride + width);
    };
    pages.codes_stride = stride("codes_page_stride", tensor_.codes_page_stride, job_.plain.codes_stride,
                                code_bytes(recipe_.element, job_.cols));
    if (recipe_.per_tensor())
      fields_.unused("scales_page_stride", tensor_.scales_page_stride, "with block tensor");
    pages.scales_stride = stride("scales_page_stride", tensor_.scales_page_stride, job_.plain.scales_stride,
                                 scale_extent(recipe_, {1, job_.cols}).cols);
  }

  template <size_t kRow>
  void operand() {
    static constexpr Operand kOperand = named_for(kOperation, kOperands[kRow]);
    constexpr bool kIsStrided = kOperand.stride.name != nullptr;
    if (kOperation == Operation::kAmax &&
        (kOperand.access == Operand::kResult || kOperand.access == Operand::kSteering))
      return;
    const auto* pointer = load_field<const void*>(&tensor_, kOperand.pointer.in_tensor);
    const int64_t stride = kIsStrided ? load_field<int64_t>(&tensor_, kOperand.stride.in_tensor) : 0;
    if (kOperand.need == Operand::kOptional && pointer == nullptr && stride == 0) return;
    if (kOperand.side != Side::kNeither && side_ != Side::kNeither && kOperand.side != side_) return;

    if (const char* refusal = kOperand.refusal(kOperation, recipe_)) {
      unused(kOperand.pointer.name, pointer, refusal);
      return unused(kOperand.stride.name, stride, refusal);
    }
    if (pointer != nullptr) {
      if (has_buffers_)
        fields_.pointer(kOperand.pointer.name, pointer, element_size(kOperand, item_.scheme), true);
      if (is_bound<kRow>(pointer, job_)) has_alias_ = true;
      store(kOperand.pointer, pointer);
    } else if (kOperand.need == Operand::kOptional) {
      if (needs_data())
        fields_.refuse(kOperand.stride.name, stride, formatted("0 without {}", kOperand.pointer.name));
      return;
    } else if (needs_data() && covered(kOperand, item_).rows != 0 && !repeats_given_scale(kOperand)) {
      fields_.required(kOperand.pointer.name, static_cast<const char*>(pointer));
    }
    if constexpr (kIsStrided) bind_stride<kRow>(kOperand.stride.name, stride);
  }

  [[nodiscard]] bool repeats_given_scale(const Operand& operand) const {
    return operand.need == Operand::kUnlessItRepeatsTheGivenScale && job_.whole.is_scale != 0 &&
           (operand.holds == Operand::kWholeScales || recipe_.per_tensor());
  }

  template <size_t kRow>
  [[gnu::always_inline]] void bind_stride(const char* field, int64_t stride) {
    constexpr const Operand& kOperand = kOperands[kRow];
    if (kOperand.covers == Operand::kTransposed && item_.scheme.segments != Segments::kNone)
      fields_.unused(field, stride, "with segments");
    const Extent extent = covered(kOperand, item_);
    if (kOperand.holds == Operand::kScales) {
      Output& output = kOperand.covers == Operand::kTransposed ? job_.transposed : job_.plain;
      return bind_scales_stride(field, stride, scale_extent(recipe_, extent), output);
    }
    const int width =
        kOperand.holds == Operand::kCodes ? code_bytes(recipe_.element, extent.cols) : extent.cols;
    store(kOperand.stride, fields_.stride(field, stride, extent.rows, width));
  }

  [[gnu::always_inline]] void bind_scales_stride(const char* field, int64_t stride, Extent scales,
                                                 Output& output) const {
    if (stride == 0) {
      output.scales_stride = dense_stride(recipe_.layout, scales);
      output.pads = padded(recipe_.layout, scales) != scales ? 1 : 0;
      return;
    }
    if (!scales_are_one_matrix(item_.scheme))
      fields_.unused(field, stride, "where each segment has its own block of scales");
    if (recipe_.layout == Layout::kSwizzled128x4) fields_.unused(field, stride, "with layout swizzled_128x4");
    const bool by_cols = is_col_major(recipe_.layout);
    fields_.in_range(field, stride, by_cols ? scales.rows : scales.cols, PDLQ_MAX_EXTENT);
    output.scales_stride =
        static_cast<int>(fields_.stride(field, stride, by_cols ? scales.cols : scales.rows, 0));
  }

  template <class Value>
  void store(const Field& field, Value value) {
    std::memcpy(reinterpret_cast<std::byte*>(&job_) + field.in_job, &value, sizeof value);
  }

  bool has_alias_ = false;
};

}  // namespace pdlq
