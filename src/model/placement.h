// Where a segment's codes and scales lie. A tensor without segments is one segment of all its rows.
#pragma once

#include <bit>

#include "model/job.h"
#include "model/layout.h"
#include "model/tiling.h"

namespace pdlq {

// The room that segments take in the outputs that give each a block of its own, along the side that depends
// on their rows.
struct Footprint {
  int scale_rows = 0;
  int transposed_scale_cols = 0;
  int transposed_row_bytes = 0;

  PDLQ_SHARED void add(const Footprint& other, int times = 1) {
    scale_rows += other.scale_rows * times;
    transposed_scale_cols += other.transposed_scale_cols * times;
    transposed_row_bytes += other.transposed_row_bytes * times;
  }
};

PDLQ_SHARED Footprint footprint(const Recipe& recipe, int rows) {
  return {padded(recipe.layout, scale_extent(recipe, {rows, 0})).rows,
          padded(recipe.layout, scale_extent(recipe, {0, rows})).cols, code_bytes(recipe.element, rows)};
}

struct Segment {
  int index = 0;
  int first_row = 0;  // of the outputs, where pad_rows may have added zeros
  int rows = 0;
  Footprint before;
  int first_input_row = 0;
  int input_rows = 0;
};

PDLQ_SHARED Segment only_segment(const Scheme& scheme, const Job& job) {
  return {0, 0, job.rows, {}, 0, scheme.recipe.pad_shift != 0 ? job.slab_rows : job.rows};
}

// Clamps an entry of `sizes`. Offsets must also be made non-decreasing. In the other order this is one
// instruction, but ptxas 13.0 then compiles a test for a full slab as a test for an unclamped size.
PDLQ_SHARED int clamp_size(const Job& job, int size) { return at_most(at_least(size, 0), job.slab_rows); }

// Segment `index` under counts, whose slabs are all laid out for their full height.
PDLQ_SHARED Segment slab_segment(const Recipe& recipe, const Job& job, int index, int rows) {
  const int first_row = index * job.slab_rows;
  Segment segment = {index, first_row, round_up(rows, recipe.pad_shift), {}, first_row, rows};
  segment.before.add(footprint(recipe, job.slab_rows), index);
  return segment;
}

// Whether all segments' plain scales are rows of one matrix.
PDLQ_SHARED constexpr bool scales_are_one_matrix(const Scheme& scheme) {
  const Recipe& recipe = scheme.recipe;
  return scheme.segments == Segments::kNone ||
         (scheme.segments == Segments::kOffsets && recipe.scale_row_shift() == 0 && !recipe.swizzles());
}

// Whether no byte depends on where one segment ends and the next begins.
PDLQ_SHARED constexpr bool segments_join(const Scheme& scheme) {
  const Recipe& recipe = scheme.recipe;
  return scales_are_one_matrix(scheme) && !recipe.has_whole_scale() && !recipe.writes_transposed() &&
         (recipe.pad_shift | recipe.stochastic) == 0;
}

// An empty output may be null, and so may scales that would only repeat a given one.
template <class T>
PDLQ_SHARED T* advance(T* buffer, int64_t elements) {
#ifndef __CUDA_ARCH__
  if (buffer == nullptr) return nullptr;
#endif
  return buffer + elements;
}

// One output of one segment, addressed from the segment's own first row and column.
struct OutputMap {
  Extent extent;
  uint8_t* codes;
  int64_t codes_stride;
  ScaleMatrix scales;
  int first_scale_row;
  bool is_transpose = false;
  int32_t* zero_points = nullptr;
  int zero_points_stride = 0;

  [[nodiscard]] PDLQ_SHARED uint8_t* codes_at(const Recipe& recipe, int row, int col) const {
    return codes + static_cast<uint32_t>(row) * codes_stride +
           static_cast<uint32_t>(code_bytes(recipe.element, col));
  }

  [[nodiscard]] PDLQ_SHARED uint32_t load_scale(const Recipe& recipe, int row, int col) const {
    return scales.load(recipe, first_scale_row + (row >> recipe.scale_row_shift()),
                       col >> recipe.block.col_shift);
  }

  [[nodiscard]] PDLQ_SHARED uint8_t* scale_at(const Recipe& recipe, int row, int col) const {
    return scales.address(recipe, first_scale_row + (row >> recipe.scale_row_shift()),
                          col >> recipe.block.col_shift);
  }

  [[nodiscard]] PDLQ_SHARED int32_t* zero_point_at(const Recipe& recipe, int row, int col) const {
    return zero_points + int64_t{row} * zero_points_stride + (col >> recipe.block.col_shift);
  }
};

inline constexpr int kSector = 32;  // the bytes in which a GPU moves memory

// Whether rows of codes start within sectors.
PDLQ_SHARED bool splits_sectors(const uint8_t* codes, int64_t stride) {
  return ((reinterpret_cast<uintptr_t>(codes) | static_cast<uint64_t>(stride)) & (kSector - 1)) != 0;
}

// A block of scales laid out for `room` values, of which `live` are there. A swizzled tile is padded from the
// live ones, because a GEMM reads it whole.
PDLQ_SHARED ScaleMatrix own_scales(const Recipe& recipe, uint8_t* buffer, int64_t before, Extent room,
                                   Extent live) {
  const Extent scales = scale_extent(recipe, room);
  const Extent written = recipe.swizzles() ? scale_extent(recipe, live) : scales;
  return {advance(buffer, before * recipe.scale_size()), dense_stride(recipe.layout, scales), written,
          padded(recipe.layout, written) != written};
}

PDLQ_SHARED int room_for(const Scheme& scheme, const Job& job, const Segment& segment) {
  return scheme.segments == Segments::kCounts ? job.slab_rows : segment.rows;
}

PDLQ_SHARED OutputMap plain_map(const Scheme& scheme, const Job& job, const Segment& segment) {
  const Recipe& recipe = scheme.recipe;
  const Output& out = job.plain;
  const Extent all = scale_extent(recipe, {job.rows, job.cols});
  OutputMap map = {{segment.rows, job.cols},
                   advance(out.codes, segment.first_row * out.codes_stride),
                   out.codes_stride,
                   {out.scales, out.scales_stride, all, out.pads != 0},
                   segment.first_row};
  if (!scales_are_one_matrix(scheme)) {
    const int64_t before = int64_t{segment.before.scale_rows} * padded(recipe.layout, all).cols;
    map.scales =
        own_scales(recipe, out.scales, before, {room_for(scheme, job, segment), job.cols}, map.extent);
    map.first_scale_row = 0;
  }
  if (recipe.affine != 0) {
    map.zero_points = advance(job.zero_points, int64_t{segment.first_row} * all.cols);
    map.zero_points_stride = all.cols;
  }
  return map;
}

PDLQ_SHARED bool has_slot(const Job& job, uint64_t slot) {
  return slot < static_cast<uint32_t>(job.pages.slot_count);
}

// Negative for a row that is skipped.
inline int slot_of(const Scheme& scheme, const Job& job, int row) {
  const int64_t slot = scheme.slots == Slots::kInt32 ? reinterpret_cast<const int32_t*>(job.slots)[row]
                                                     : reinterpret_cast<const int64_t*>(job.slots)[row];
  return has_slot(job, static_cast<uint64_t>(slot)) ? static_cast<int>(slot) : -1;
}

// Whether at_slot may find a page of codes by a shift. Without gaps between pages, any will do.
inline bool shifts_to_pages(const Job& job) {
  const Pages& pages = job.pages;
  return std::has_single_bit(static_cast<uint32_t>(pages.rows)) ||
         pages.codes_stride == pages.rows * job.plain.codes_stride;
}

// The plain map, with every row at `slot`.
PDLQ_SHARED OutputMap at_slot(const Recipe& recipe, const Job& job, OutputMap map, int slot,
                              bool shifts = false) {
  const Pages& pages = job.pages;
  const auto number = static_cast<uint32_t>(slot);
  const uint32_t page = shifts ? number >> log2_of(pages.rows) : quotient(number, pages.reciprocal);
  const auto offset = [&](int64_t row_stride, int64_t page_stride) {
    return number * row_stride + page * (page_stride - static_cast<uint32_t>(pages.rows) * row_stride);
  };
  map.codes += offset(map.codes_stride, pages.codes_stride);
  if (!recipe.per_tensor())
    map.scales.base += offset(map.scales.stride, pages.scales_stride) * recipe.scale_size();
  if (recipe.affine != 0) map.zero_points += int64_t{slot} * map.zero_points_stride;
  map.codes_stride = map.scales.stride = map.zero_points_stride = 0;
  return map;
}

PDLQ_SHARED OutputMap transposed_map(const Scheme& scheme, const Job& job, const Segment& segment) {
  const Recipe& recipe = scheme.recipe;
  const Output& out = job.transposed;
  const Extent live = {job.cols, segment.rows};
  const Extent all = scale_extent(recipe, live);
  if (scheme.segments == Segments::kNone) {
    return {live, out.codes, out.codes_stride, {out.scales, out.scales_stride, all, out.pads != 0}, 0, true};
  }
  const int room = room_for(scheme, job, segment);
  const int64_t before = int64_t{segment.before.transposed_scale_cols} * padded(recipe.layout, all).rows;
  return {live,
          advance(out.codes, int64_t{segment.before.transposed_row_bytes} * job.cols),
          code_bytes(recipe.element, room),
          own_scales(recipe, out.scales, before, {job.cols, room}, live),
          0,
          true};
}

PDLQ_SHARED float load_whole(const Job& job, const Segment& segment) {
  assume_global(job.whole.given);
  return job.whole.given[segment.index];
}

PDLQ_SHARED void store_whole_scale(const Scheme& scheme, const Job& job, const Segment& segment,
                                   const Scale& scale) {
  const Recipe& recipe = scheme.recipe;
  if (recipe.has_global_scale()) {
    if (job.whole.global_scale != nullptr) job.whole.global_scale[segment.index] = from_bits(scale.stored);
    return;
  }
  if (job.plain.scales != nullptr) plain_map(scheme, job, segment).scales.store_only(recipe, scale.stored);
  if (recipe.writes_transposed() && job.transposed.scales != nullptr) {
    transposed_map(scheme, job, segment).scales.store_only(recipe, scale.stored);
  }
}

// Whether the cast measures the amax on the side, as delayed scaling wants.
PDLQ_SHARED bool cast_records_amax(const Recipe& recipe, const Job& job) {
  return recipe.has_whole_scale() && job.whole.amax != nullptr && job.whole.joint_amax == nullptr;
}

}  // namespace pdlq
