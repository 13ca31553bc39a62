// Where a segment's codes and scales lie. A tensor without segments is one segment of all its rows.
#pragma once

#include "model/job.h"
#include "model/layout.h"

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
  int first_row = 0;
  int rows = 0;
  Footprint before;
};

PDLQ_SHARED Segment only_segment(const Job& job) { return {0, 0, job.rows, {}}; }

// Clamps an entry of `sizes`. Offsets must also be made non-decreasing.
PDLQ_SHARED int clamp_size(const Job& job, int size) { return at_most(at_least(size, 0), job.slab_rows); }

// Segment `index` under counts, whose slabs are all laid out for their full height.
PDLQ_SHARED Segment slab_segment(const Recipe& recipe, const Job& job, int index, int rows) {
  Segment segment = {index, index * job.slab_rows, rows, {}};
  segment.before.add(footprint(recipe, job.slab_rows), index);
  return segment;
}

// Whether all segments' plain scales are rows of one matrix.
PDLQ_SHARED constexpr bool scales_are_one_matrix(const Scheme& scheme) {
  const Recipe& recipe = scheme.recipe;
  return scheme.segments == Segments::kNone ||
         (scheme.segments == Segments::kOffsets && recipe.scale_row_shift() == 0 && !recipe.swizzles());
}

// An empty output may be null, and so may scales that would only repeat a given one.
PDLQ_SHARED uint8_t* advance(uint8_t* buffer, int64_t bytes) {
#ifndef __CUDA_ARCH__
  if (buffer == nullptr) return nullptr;
#endif
  return buffer + bytes;
}

// One output of one segment, addressed from the segment's own first row and column.
struct OutputMap {
  Extent extent;
  uint8_t* codes;
  int64_t codes_stride;
  ScaleMatrix scales;
  int first_scale_row;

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

  void store_scale(const Recipe& recipe, int row, int col, uint32_t stored) const {
    scales.store(recipe, first_scale_row + (row >> recipe.scale_row_shift()), col >> recipe.block.col_shift,
                 stored);
  }
};

// Whether rows of codes start within the 32-byte sectors in which a GPU moves memory.
PDLQ_SHARED bool splits_sectors(const uint8_t* codes, int64_t stride) {
  return ((reinterpret_cast<uintptr_t>(codes) | static_cast<uint64_t>(stride)) & 31) != 0;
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
  return map;
}

PDLQ_SHARED OutputMap transposed_map(const Scheme& scheme, const Job& job, const Segment& segment) {
  const Recipe& recipe = scheme.recipe;
  const Output& out = job.transposed;
  const Extent live = {job.cols, segment.rows};
  const Extent all = scale_extent(recipe, live);
  if (scheme.segments == Segments::kNone) {
    return {live, out.codes, out.codes_stride, {out.scales, out.scales_stride, all, out.pads != 0}, 0};
  }
  const int room = room_for(scheme, job, segment);
  const int64_t before = int64_t{segment.before.transposed_scale_cols} * padded(recipe.layout, all).rows;
  return {live, advance(out.codes, int64_t{segment.before.transposed_row_bytes} * job.cols),
          code_bytes(recipe.element, room), own_scales(recipe, out.scales, before, {job.cols, room}, live),
          0};
}

PDLQ_SHARED float load_whole(const Job& job, const Segment& segment) {
  assume_global(job.whole);
  return job.whole[segment.index];
}

inline Scale load_whole_scale(const Recipe& recipe, const Job& job, const Segment& segment) {
  return whole_scale(recipe.rule, load_whole(job, segment), job.whole_is_scale != 0);
}

PDLQ_SHARED void store_whole_scale(const Scheme& scheme, const Job& job, const Segment& segment,
                                   const Scale& scale) {
  const Recipe& recipe = scheme.recipe;
  if (recipe.has_global_scale()) {
    if (job.global_scale != nullptr) job.global_scale[segment.index] = from_bits(scale.stored);
    return;
  }
  if (job.plain.scales != nullptr) plain_map(scheme, job, segment).scales.store_only(recipe, scale.stored);
  if (recipe.writes_transposed() && job.transposed.scales != nullptr) {
    transposed_map(scheme, job, segment).scales.store_only(recipe, scale.stored);
  }
}

// Whether the cast measures the amax on the side, as delayed scaling wants.
PDLQ_SHARED bool cast_records_amax(const Recipe& recipe, const Job& job) {
  return recipe.has_whole_scale() && job.amax != nullptr && job.joint_amax == nullptr;
}

}  // namespace pdlq
