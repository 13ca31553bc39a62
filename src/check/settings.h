// Reads the fields of a descriptor that say what its operands are, and the numbers beside them.
#pragma once

#include "check/fields.h"
#include "check/formats.h"
#include "check/operands.h"
#include "check/text.h"
#include "check/validate.h"
#include "model/tiling.h"
#include "numerics/hadamard.h"

namespace pdlq {

template <Operation kOperation>
class Settings {
 protected:
  Settings(size_t index, const pdlq_tensor& tensor, Purpose purpose, Item& item, Side side)
      : fields_(Fields::of_tensor(index)),
        tensor_(tensor),
        has_buffers_(purpose != Purpose::kQuery),
        side_(side),
        item_(item),
        job_(item.job),
        recipe_(item.scheme.recipe) {
    item.tensor = static_cast<uint32_t>(index);
  }

  void read_settings() {
    recipe();
    shape();
    segments();
    if (recipe_.pad_shift != 0) pad_rows();
    if (recipe_.hadamard != 0) whole_transforms();
    source_of_whole_scale();
    norm();
    if ((to_bits(tensor_.limit) | to_bits(tensor_.alpha) | to_bits(tensor_.beta)) != 0) gate();
    if (tensor_.values_out != nullptr || tensor_.values_out_type != 0) kept_values();
    if (kOperation == Operation::kAmax) return;
    if (to_bits(tensor_.amax_cap) != 0) cap();
    if (tensor_.slots != nullptr || (tensor_.slots_type | tensor_.slot_count | tensor_.page_rows |
                                     tensor_.codes_page_stride | tensor_.scales_page_stride) != 0)
      slots();
    if (const char* refusal = used::with_noise(kOperation, recipe_))
      unused("seed_offset", tensor_.seed_offset, refusal);
    job_.seed_offset = static_cast<uint64_t>(tensor_.seed_offset);
  }

  [[nodiscard]] bool needs_data() const { return has_buffers_ && !item_.empty(); }

  // `when` completes "it must be 0 ...", and may name the prologue.
  template <class Value>
  void unused(const char* field, Value value, const char* when) const {
    if (value != Value{}) refuse_used(field, value, when, fields_, recipe_);
  }

  Fields fields_;
  const pdlq_tensor& tensor_;
  bool has_buffers_;
  Side side_;
  Item& item_;
  Job& job_;
  Recipe& recipe_;

 private:
  static constexpr bool kDecodes = kOperation == Operation::kDequantize;
  static constexpr float kDefaultEpsilon = 1e-6F;

  template <class Value>
  [[noreturn, gnu::cold, gnu::noinline]] static void refuse_used(const char* field, Value value,
                                                                 const char* when, Fields fields,
                                                                 const Recipe& recipe) {
    if constexpr (std::is_pointer_v<Value>)
      fields.refuse(field, value, "NULL " + worded(when, recipe));
    else
      fields.refuse_text(field, formatted("{}", value), "0 " + worded(when, recipe));
  }

  [[nodiscard]] Type type(const char* field, int64_t value) const {
    if (value < PDLQ_TYPE_BF16 || value > PDLQ_TYPE_FP32)
      fields_.refuse(field, value, "1 (bf16), 2 (fp16) or 3 (fp32)");
    return static_cast<Type>(value);
  }

  void recipe() {
    if (kOperation == Operation::kAmax && tensor_.recipe == nullptr) return;
    recipe_ = fields_.required("recipe", tensor_.recipe).recipe;
    if (kOperation == Operation::kAmax && recipe_.normalizes())
      fields_.refuse_text("recipe", worded("one with {prologue}", recipe_),
                          "one without it for the amax alone");
    if (kDecodes) {
      recipe_ = {.element = recipe_.element,
                 .rule = recipe_.rule,
                 .block = recipe_.block,
                 .layout = recipe_.layout,
                 .affine = recipe_.affine};
      recipe_.rule.formula = Formula::kTe;
    } else {
      recipe_ = recipe_.on(side_);
    }
  }

  void shape() {
    item_.scheme.type = type(kDecodes ? "output_type" : "input_type", tensor_.input_type);
    const int64_t rows = tensor_.rows;
    const int64_t cols = tensor_.cols;
    fields_.in_range("rows", rows, 0, PDLQ_MAX_EXTENT);
    fields_.in_range("cols", cols, 0, PDLQ_MAX_EXTENT);
    job_.rows = static_cast<int32_t>(rows);
    job_.cols = static_cast<int32_t>(cols);
    limit_elements("rows", rows);
    if (cols % 2 != 0 && (recipe_.input_width() == 2 || recipe_.differentiates()))
      fields_.refuse("cols", cols, worded("even for {prologue}, whose rows are [gate | up]", recipe_));
    if (recipe_.input_width() == 2) job_.cols /= 2;
  }

  void limit_elements(const char* field, int64_t rows) const {
    if (const int64_t width = round_up(static_cast<int>(tensor_.cols), 7); rows * width > PDLQ_MAX_ELEMENTS) {
      fields_.refuse(
          field, rows,
          formatted("at most {} with {} cols (PDLQ_MAX_ELEMENTS)", PDLQ_MAX_ELEMENTS / width, tensor_.cols));
    }
  }

  void segments() {
    job_.segment_count = 1;
    job_.slab_rows = job_.rows;
    if (tensor_.counts == nullptr) fields_.unused("expected_rows", tensor_.expected_rows, "without counts");
    if (tensor_.offsets != nullptr) {
      fields_.unused("counts", tensor_.counts, "when offsets is set");
      item_.scheme.segments = Segments::kOffsets;
    } else if (tensor_.counts != nullptr) {
      item_.scheme.segments = Segments::kCounts;
    } else {
      fields_.unused("segments", tensor_.segments, "without offsets or counts");
      return fields_.unused("sizes_out", tensor_.sizes_out, "without offsets or counts");
    }
    if (const char* refusal = used::without_norm(kOperation, recipe_)) {
      unused("offsets", tensor_.offsets, refusal);
      unused("counts", tensor_.counts, refusal);
    }
    const int64_t count = tensor_.segments;
    fields_.in_range("segments", count, 1, PDLQ_MAX_SEGMENTS);
    job_.segment_count = static_cast<int32_t>(count);
    if (item_.scheme.segments != Segments::kCounts) return;
    if (job_.rows % job_.segment_count != 0)
      fields_.refuse("segments", count, formatted("a divisor of rows ({}) with counts", job_.rows));
    job_.slab_rows = job_.rows / job_.segment_count;
    fields_.in_range("expected_rows", tensor_.expected_rows, 0, PDLQ_MAX_EXTENT);
    item_.expected_rows = at_most(static_cast<int32_t>(tensor_.expected_rows), job_.rows);
  }

  [[gnu::noinline]] void pad_rows() {
    const int multiple = 1 << recipe_.pad_shift;
    if (item_.scheme.segments == Segments::kCounts) {
      if (job_.slab_rows % multiple == 0) return;
      fields_.refuse(
          "rows", job_.rows,
          formatted("such that pad_rows ({}) divides each slab, which has {}", multiple, job_.slab_rows));
    }
    job_.rows = item_.scheme.segments == Segments::kNone ? round_up(job_.rows, recipe_.pad_shift)
                                                         : job_.rows + job_.segment_count * (multiple - 1);
    fields_.in_range("rows, with their padding,", job_.rows, 0, PDLQ_MAX_EXTENT);
    limit_elements("rows, with their padding,", job_.rows);
  }

  [[gnu::noinline]] void whole_transforms() const {
    const Segments kind = item_.scheme.segments;
    if (kind == Segments::kOffsets ||
        (kind == Segments::kNone ? job_.rows : job_.slab_rows) % kHadamardRun == 0)
      return;
    fields_.refuse("rows", tensor_.rows,
                   kind == Segments::kNone ? "a multiple of 16 with hadamard, unless pad_rows makes it one"
                                           : "a multiple of 16 in each slab with hadamard");
  }

  void source_of_whole_scale() {
    if (kDecodes) return;
    if (const char* refusal = used::with_any_whole_scale(kOperation, recipe_))
      return unused("share_id", tensor_.share_id, refusal);
    const bool is_transformed = recipe_.hadamard != 0;
    const float* scale = is_transformed ? tensor_.transposed_given_scale : tensor_.given_scale;
    const float* amax = is_transformed ? tensor_.transposed_given_amax : tensor_.given_amax;
    if (scale != nullptr) {
      fields_.unused(is_transformed ? "transposed_given_amax" : "given_amax", amax,
                     is_transformed ? "when transposed_given_scale is set" : "when given_scale is set");
      job_.whole.is_scale = 1;
    }
    item_.dynamic = scale == nullptr && amax == nullptr;
    if (!item_.dynamic) {
      fields_.unused("share_id", tensor_.share_id,
                     is_transformed ? "when transposed_given_scale or transposed_given_amax is set"
                                    : "when given_scale or given_amax is set");
    } else if (recipe_.normalizes()) {
      constexpr const char* kRule =
          "set, or else given_amax, because {prologue} takes no dynamic whole-tensor scale";
      fields_.refuse("given_scale", tensor_.given_scale, worded(kRule, recipe_));
    }
  }

  void norm() {
    const float epsilon = tensor_.epsilon;
    if (const char* refusal = used::with_norm(kOperation, recipe_)) {
      unused("weight_type", tensor_.weight_type, refusal);
      if (to_bits(epsilon) != 0) refuse_used("epsilon", epsilon, refusal, fields_, recipe_);
      return;
    }
    if (!is_finite(to_bits(epsilon)))
      fields_.refuse_text("epsilon", formatted("{}", epsilon), "positive and finite, or 0 for 1e-6");
    job_.epsilon = to_bits(epsilon) == 0 ? kDefaultEpsilon : epsilon;

    if (tensor_.weight == nullptr && needs_data())
      fields_.unused("weight_type", tensor_.weight_type, "without a weight");
    const Type weight_type =
        tensor_.weight_type == 0 ? item_.scheme.type : type("weight_type", tensor_.weight_type);
    item_.scheme.weight_type = tensor_.weight != nullptr ? weight_type : Type::kAbsent;

    item_.scheme.adds_residual = tensor_.residual != nullptr ? 1 : 0;
    if (tensor_.residual == nullptr && needs_data()) {
      fields_.unused("residual_out", tensor_.residual_out, "without a residual");
      fields_.unused("residual_stride", tensor_.residual_stride, "without a residual");
      fields_.unused("residual_out_stride", tensor_.residual_out_stride, "without a residual");
    }
  }

  [[gnu::noinline]] void gate() {
    const auto number = [&](const char* field, float value, bool is_valid, const char* rule) {
      if (!traits_of(recipe_.prologue).takes_gate && to_bits(value) != 0)
        refuse_used(field, value, "unless the prologue is swiglu", fields_, recipe_);
      if (!is_valid) fields_.refuse_text(field, formatted("{}", value), rule);
    };
    const auto [limit, alpha, beta] = Gate{tensor_.limit, tensor_.alpha, tensor_.beta};
    number("limit", limit, to_bits(limit) <= kInfinityBits, "positive, or 0 for none");
    number("alpha", alpha, is_finite(magnitude(alpha)), "finite, or 0 for 1");
    number("beta", beta, is_finite(magnitude(beta)), "finite");
    item_.scheme.shapes_gate = 1;
    job_.gate = {to_bits(limit) == 0 ? INFINITY : limit, magnitude(alpha) == 0 ? 1 : alpha,
                 magnitude(beta) == 0 ? -0.0F : beta};
  }

  [[gnu::noinline]] void kept_values() {
    const int32_t given = tensor_.values_out_type;
    if (tensor_.values_out == nullptr) {
      if (needs_data() && input_rows(item_.scheme, job_) != 0)
        fields_.unused("values_out_type", given, "without values_out");
      return;
    }
    if (const char* refusal = used::with_prologue(kOperation, recipe_))
      unused("values_out", tensor_.values_out, refusal);
    const int64_t kept = given != 0 ? given : tensor_.input_type;
    if (kept != PDLQ_TYPE_BF16 && kept != PDLQ_TYPE_FP16)
      fields_.refuse("values_out_type", given,
                     "1 (bf16) or 2 (fp16), or 0 if the input has one of those types");
    item_.scheme.kept_type = static_cast<Type>(kept);
  }

  [[gnu::noinline]] void cap() {
    const float cap = tensor_.amax_cap;
    if (to_bits(cap) > kInfinityBits)
      fields_.refuse_text("amax_cap", formatted("{}", cap), "positive, or 0 for none");
    const char* refusal = recipe_.affine != 0     ? "when the recipe is asymmetric"
                          : recipe_.searches != 0 ? "with scale_search"
                          : recipe_.per_tensor() && job_.whole.is_scale != 0
                              ? "with block tensor and a given scale"
                              : nullptr;
    if (refusal != nullptr) refuse_used("amax_cap", cap, refusal, fields_, recipe_);
    item_.scheme.caps_amax = 1;
    job_.amax_cap = to_bits(cap);
  }

  [[gnu::noinline]] void slots() {
    const int32_t kind = tensor_.slots_type;
    // The plain side's own recipe no longer has the transpose.
    if (const char* refusal =
            used::with_whole_rows(kOperation, kDecodes ? recipe_ : tensor_.recipe->recipe)) {
      unused("slots", tensor_.slots, refusal);
      unused("slots_type", kind, refusal);
    }
    if (kind != PDLQ_TYPE_INT32 && kind != PDLQ_TYPE_INT64)
      fields_.refuse("slots_type", kind, "4 (int32) or 5 (int64) when any other field of slots is set");
    if (needs_data()) fields_.required("slots", static_cast<const char*>(tensor_.slots));
    fields_.unused("offsets", tensor_.offsets, "with slots");
    fields_.unused("counts", tensor_.counts, "with slots");
    if (item_.dynamic)
      fields_.refuse("given_scale", tensor_.given_scale,
                     "set, or else given_amax, because slots take no dynamic whole-tensor scale");
    const int64_t count = tensor_.slot_count;
    fields_.in_range("slot_count", count, 0, PDLQ_MAX_EXTENT);
    limit_elements("slot_count", count);
    fields_.in_range("page_rows", tensor_.page_rows, 0, PDLQ_MAX_EXTENT);
    const auto page_rows =
        static_cast<int32_t>(tensor_.page_rows != 0 ? tensor_.page_rows : at_least<int64_t>(count, 1));
    if (count % page_rows != 0)
      fields_.refuse("page_rows", page_rows, formatted("a divisor of slot_count ({})", count));
    item_.scheme.slots = kind == PDLQ_TYPE_INT32 ? Slots::kInt32 : Slots::kInt64;
    job_.pages = {static_cast<int32_t>(count), page_rows, reciprocal_of(page_rows)};
  }
};

}  // namespace pdlq
