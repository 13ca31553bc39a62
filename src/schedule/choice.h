// Which kernel runs some tensors, and what each of them asks of it.
#pragma once

#include <optional>

#include "model/placement.h"
#include "schedule/launch.h"

namespace pdlq {

// The size of the tensors that are to share a kernel.
struct Workload {
  uint32_t tensors = 0;
  int64_t rows = 0;
  int64_t values = 0;
  int64_t patches = 0;         // if each segment ends halfway down one
  int64_t longest_stride = 0;  // of the input and the plain codes
  int widest = 0;
  int widths = 0;   // every bit that is set in any
  int tallest = 0;  // of the tensors, or of their average segments
  int most_segments = 0;
  int64_t most_empty_patches = 0;  // a row of them for each segment of a tensor that must be empty
  bool ragged = false;             // some transposed rows split sectors
  bool is_static = true;           // see Tiling
  bool is_lone = false;            // one tensor, with no chain of others to hide its latency

  // Of the input.
  [[nodiscard]] int64_t bytes(const Scheme& scheme) const {
    return values * size_of(scheme.type) * scheme.recipe.input_width();
  }

  // If no tensors share a dynamic amax.
  [[nodiscard]] int64_t families() const { return at_least<int64_t>(tensors, most_segments); }

  void add(const Job& job, uint32_t copies) {
    tensors += copies;
    rows += int64_t{job.rows} * copies;
    values += int64_t{job.rows} * job.cols * copies;
    const int down = shift_up(job.rows, kPatchShift) + at_most(job.segment_count, job.rows) / 2;
    patches += int64_t{down} * shift_up(job.cols, kPatchShift) * copies;
    widest = at_least(widest, job.cols);
    longest_stride = at_least(longest_stride, at_least(job.values_stride, job.plain.codes_stride));
    widths |= job.cols;
    tallest = at_least(tallest, job.segment_count > 1 ? job.rows / job.segment_count : job.rows);
    most_segments = at_least(most_segments, job.segment_count);
    most_empty_patches = at_least(
        most_empty_patches, int64_t{job.segment_count - job.slab_rows} * shift_up(job.cols, kPatchShift));
    ragged = ragged || splits_sectors(job.transposed.codes, job.transposed.codes_stride);
    is_static = is_static && job.whole.is_scale != 0 && job.whole.amax == nullptr && shifts_to_pages(job);
  }
};

// What a kernel's CTAs hold if as many run as the GPU has room for.
struct Capacity {
  int64_t values = 0;
  bool in_patches = false;

  [[nodiscard]] bool holds(const Workload& workload, int times = 1) const {
    return (in_patches ? workload.patches * kPatch * kPatch : workload.values) <= values * times;
  }
};

// Tensors may share a launch if they have the same result here. Clearing cares for nothing of a scheme, and
// the amax alone not for what only shapes the outputs.
Scheme scheme_under(Pass pass, Scheme scheme);

// There is always one, but for both sides and for kAmaxThenCast. Under that, only a workload that is `alone`
// in its call may get a kernel with clusters.
std::optional<Kernel> choose_kernel(Pass pass, const Scheme& scheme, const Workload& workload, const Gpu& gpu,
                                    bool alone = false);

// What the driver and a kernel's own variables take of a CTA's shared memory, at most. One that stages no
// values may take a little more, since its registers limit its CTAs long before that does.
int reserved_shared_bytes(const Kernel& kernel);

// The dynamic shared memory that holds a tile of such rows, or more where fewer CTAs should run at once.
int shared_bytes_for(const Kernel& kernel, int cols, const Gpu& gpu);

uint32_t resident_ctas(const Kernel& kernel, int shared_bytes, const Gpu& gpu,
                       TableForm form = TableForm::kSingle);

// What as many of its CTAs as run at once take of a multiprocessor, at most.
int shared_bytes_in_use(const Launch& launch, const Gpu& gpu);

// Of strips, patches or shards.
Capacity capacity_of(const Kernel& kernel, const Gpu& gpu);

}  // namespace pdlq
