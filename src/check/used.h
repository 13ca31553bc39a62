// When each operand is used. A rule gives null if the call takes the operand. Otherwise it completes "it must
// be NULL ...", as `worded` fills it in.
#pragma once

#include "model/group.h"

namespace pdlq::used {

constexpr const char* only_if(bool holds, const char* otherwise) { return holds ? nullptr : otherwise; }

constexpr const char* always(Operation /*operation*/, const Recipe& /*recipe*/) { return nullptr; }

constexpr const char* with_plain(Operation /*operation*/, const Recipe& recipe) {
  return only_if(recipe.writes_plain(), "when the recipe is transposed only");
}

constexpr const char* with_transpose(Operation /*operation*/, const Recipe& recipe) {
  return only_if(recipe.writes_transposed(), "unless the recipe is transposed");
}

constexpr const char* with_plain_whole(const Recipe& recipe) {
  return only_if(recipe.hadamard == 0 || recipe.writes_plain(),
                 "when the recipe is transposed only with hadamard; use its transposed twin");
}

constexpr const char* with_global_scale(Operation /*operation*/, const Recipe& recipe) {
  return recipe.has_global_scale() ? with_plain_whole(recipe) : "unless the format is nvfp4";
}

constexpr const char* with_any_whole_scale(Operation operation, const Recipe& recipe) {
  if (operation == Operation::kAmax) return "for the amax alone";
  return only_if(recipe.has_whole_scale(), "unless the recipe has block tensor or is nvfp4");
}

constexpr const char* with_whole_scale(Operation operation, const Recipe& recipe) {
  const char* refusal = with_any_whole_scale(operation, recipe);
  return refusal != nullptr ? refusal : with_plain_whole(recipe);
}

constexpr const char* with_hadamard(Operation /*operation*/, const Recipe& recipe) {
  return only_if(recipe.hadamard != 0, "unless the recipe has hadamard");
}

constexpr const char* with_hadamard_scale(Operation operation, const Recipe& recipe) {
  return operation == Operation::kAmax ? "for the amax alone" : with_hadamard(operation, recipe);
}

constexpr const char* with_unrounded_whole_scale(Operation operation, const Recipe& recipe) {
  if (const char* refusal = with_whole_scale(operation, recipe)) return refusal;
  return only_if(recipe.rule.rounds_up == 0, "with scale_rounding up; give an amax");
}

constexpr const char* with_an_amax(Operation operation, const Recipe& recipe) {
  return operation == Operation::kAmax ? with_plain_whole(recipe) : with_whole_scale(operation, recipe);
}

constexpr const char* with_norm(Operation /*operation*/, const Recipe& recipe) {
  return only_if(recipe.normalizes(), "unless the prologue is {norms}");
}

constexpr const char* without_norm(Operation /*operation*/, const Recipe& recipe) {
  return only_if(!recipe.normalizes(), "with {prologue}, which takes no segments");
}

constexpr const char* with_prologue(Operation /*operation*/, const Recipe& recipe) {
  return only_if(recipe.prologue != Prologue::kNone, "without a prologue");
}

constexpr const char* with_gradient(Operation /*operation*/, const Recipe& recipe) {
  return only_if(recipe.differentiates(), "unless the prologue is swiglu_backward");
}

constexpr const char* with_whole_rows(Operation /*operation*/, const Recipe& recipe) {
  if (recipe.writes_transposed()) return "when the recipe is transposed";
  if (recipe.pad_shift != 0) return "with pad_rows";
  if (recipe.has_square_blocks()) return "with square blocks";
  return only_if(recipe.layout == Layout::kRowMajor, "unless the layout is row_major");
}

constexpr const char* with_padded_rows(Operation /*operation*/, const Recipe& recipe) {
  return only_if(recipe.pad_shift != 0, "without pad_rows");
}

constexpr const char* with_zero_points(Operation /*operation*/, const Recipe& recipe) {
  return only_if(recipe.affine != 0, "unless the recipe is asymmetric");
}

constexpr const char* with_noise(Operation /*operation*/, const Recipe& recipe) {
  return only_if(recipe.stochastic != 0, "unless the rounding is stochastic");
}

}  // namespace pdlq::used
