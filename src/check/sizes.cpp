#include "check/sizes.h"

#include <algorithm>

#include "model/placement.h"

namespace pdlq {
namespace {

// The most that the segments can take of one side of a footprint. A side grows in equal steps, so
// the worst split gives a row to as many segments as it can, and the rest to one of them.
int64_t worst_footprint(const Item& item, int Footprint::* side) {
  const auto room = [&](int rows) -> int64_t { return footprint(item.scheme.recipe, rows).*side; };
  const int count = item.job.segment_count;
  if (item.scheme.segments == Segments::kCounts) return count * room(item.job.slab_rows);
  const int single_rows = std::max(std::min(count, item.job.rows) - 1, 0);
  return single_rows * room(1) + room(item.job.rows - single_rows) + (count - 1 - single_rows) * room(0);
}

Runs matrix_runs(const Recipe& recipe, const Output& output, Extent values) {
  const Extent scales = scale_extent(recipe, values);
  const Extent full = padded(recipe.layout, scales);
  const int64_t size = recipe.scale_size();
  if (output.pads != 0) return Runs::flat(size * full.rows * full.cols);
  if (recipe.layout == Layout::kPackedUe8m0)
    return {full.cols / 4, 4 * int64_t{scales.rows}, 4 * int64_t{output.scales_stride}};
  const bool by_cols = is_col_major(recipe.layout);
  return {by_cols ? scales.cols : scales.rows, size * (by_cols ? scales.rows : scales.cols),
          size * output.scales_stride};
}

// `rows` would lie so in one page. They are given with as few repeats as can be.
Runs in_pages(Runs rows, int64_t page_rows, int64_t page_pitch) {
  const int64_t pages = rows.count / page_rows;
  if (pages <= 1 || page_pitch == page_rows * rows.pitch) return rows;
  if (rows.pitch == rows.bytes) return {pages, page_rows * rows.bytes, page_pitch};
  if (pages < page_rows) return {page_rows, rows.bytes, rows.pitch, pages, page_pitch};
  return {pages, rows.bytes, page_pitch, page_rows, rows.pitch};
}

}  // namespace

OutputRuns plain_runs(const Item& item) {
  const Recipe& recipe = item.scheme.recipe;
  const Job& job = item.job;
  if (!recipe.writes_plain()) return {};
  const int rows = stored_rows(item.scheme, job);
  const Runs codes = {rows, code_bytes(recipe.element, job.cols), job.plain.codes_stride};
  if (item.scheme.slots != Slots::kNone) {
    const Pages& pages = job.pages;
    return {in_pages(codes, pages.rows, pages.codes_stride),
            in_pages(matrix_runs(recipe, job.plain, {rows, job.cols}), pages.rows,
                     pages.scales_stride * recipe.scale_size())};
  }
  if (scales_are_one_matrix(item.scheme))
    return {codes, matrix_runs(recipe, job.plain, {job.rows, job.cols})};
  const int cols = padded(recipe.layout, scale_extent(recipe, {0, job.cols})).cols;
  return {codes, Runs::flat(worst_footprint(item, &Footprint::scale_rows) * cols * recipe.scale_size())};
}

OutputRuns transposed_runs(const Item& item) {
  const Recipe& recipe = item.scheme.recipe;
  const Job& job = item.job;
  if (!recipe.writes_transposed()) return {};
  if (item.scheme.segments == Segments::kNone) {
    return {{job.cols, code_bytes(recipe.element, job.rows), job.transposed.codes_stride},
            matrix_runs(recipe, job.transposed, {job.cols, job.rows})};
  }
  const int rows = padded(recipe.layout, scale_extent(recipe, {job.cols, 0})).rows;
  return {Runs::flat(worst_footprint(item, &Footprint::transposed_row_bytes) * job.cols),
          Runs::flat(worst_footprint(item, &Footprint::transposed_scale_cols) * rows * recipe.scale_size())};
}

Runs zero_point_runs(const Item& item) {
  const Extent scales = scale_extent(item.scheme.recipe, {stored_rows(item.scheme, item.job), item.job.cols});
  return Runs::flat(item.scheme.recipe.affine != 0 ? int64_t{sizeof(int32_t)} * scales.rows * scales.cols
                                                   : 0);
}

pdlq_sizes output_sizes(const Group& group) {
  pdlq_sizes sizes{};
  for (const Item& item : group.items) {
    const Recipe& recipe = item.scheme.recipe;
    const Job& job = item.job;
    const bool slabs = item.scheme.segments == Segments::kCounts;
    sizes.rows = stored_rows(item.scheme, job);
    const int rows = slabs ? job.slab_rows : static_cast<int>(sizes.rows);
    if (recipe.writes_plain()) {
      const OutputRuns runs = plain_runs(item);
      const Extent scales = scale_extent(recipe, {rows, job.cols});
      sizes.codes_bytes = runs.codes.span();
      sizes.codes_row_bytes = code_bytes(recipe.element, job.cols);
      sizes.scales_bytes = runs.scales.span();
      sizes.scale_rows = scales.rows;
      sizes.scale_cols = scales.cols;
      sizes.scales_stride = slabs ? dense_stride(recipe.layout, scales) : job.plain.scales_stride;
      sizes.zero_points_bytes = zero_point_runs(item).span();
    }
    if (recipe.writes_transposed()) {
      const OutputRuns runs = transposed_runs(item);
      const Extent scales = scale_extent(recipe, {job.cols, rows});
      sizes.transposed_codes_bytes = runs.codes.span();
      sizes.transposed_codes_row_bytes = code_bytes(recipe.element, rows);
      sizes.transposed_scales_bytes = runs.scales.span();
      sizes.transposed_scale_rows = scales.rows;
      sizes.transposed_scale_cols = scales.cols;
      sizes.transposed_scales_stride =
          slabs ? dense_stride(recipe.layout, scales) : job.transposed.scales_stride;
    }
    sizes.whole_tensor_scales = recipe.has_whole_scale() ? job.segment_count : 0;
  }
  return sizes;
}

}  // namespace pdlq
