#include "schedule/grids.h"

#include <algorithm>

#include "schedule/tuning.h"

namespace pdlq {
namespace {

// Whether half a wave of CTAs is better for the rows that the caller expects under counts.
bool halves_its_wave(const Kernel& kernel, const Item& item, uint32_t resident) {
  if (item.expected_rows == 0 || !kernel.variant->tries_shares()) return false;
  const Recipe& recipe = kernel.scheme.recipe;
  const auto tiles_of = [&](int64_t rows) -> int64_t {
    return tile_count(kernel.tiling, recipe, {static_cast<int>(rows), item.job.cols});
  };
  const int slabs = item.job.segment_count;
  const int64_t half = resident / 2;
  // A slab's last tile is half empty on average, and an empty slab has one for its whole-tensor scale.
  const int further = recipe.has_whole_scale() ? slabs : std::min(slabs, item.expected_rows) / 2;
  if ((tiles_of(item.expected_rows) + further) * 100 > half * tuning::kMostExpectedPercent) return false;
  // CTAs find their tiles soonest if every slab fits its share of them: see cuda/grid/shares.cuh.
  const int64_t fullest = int64_t{item.expected_rows} * tuning::kFullestSlabPercent / 100 / slabs;
  const int64_t needed =
      slabs * tiles_of(std::min<int64_t>(fullest + tuning::kFullestSlabRows, item.job.slab_rows));
  return needed <= half || needed > resident;
}

int guess_bytes(const Kernel& kernel, const Item& item) {
  const Scheme& scheme = kernel.scheme;
  if (item.expected_rows != 0) {
    const int64_t values = int64_t{item.expected_rows} * item.job.cols * scheme.recipe.input_width();
    // Much of an even share is dead where the counts are uneven, so of more than a little it asks for half.
    const int64_t bytes = values * size_of(scheme.type);
    const int64_t little = std::min<int64_t>(bytes, tuning::kMostGuessBytes / 2);
    return static_cast<int>(std::clamp<int64_t>(bytes / 2, little, tuning::kMostGuessBytes));
  }
  const int slabs = item.job.segment_count;
  const bool may_be_sparse = kernel.variant->tries_shares() && scheme.segments == Segments::kCounts &&
                             slabs >= tuning::kLeastSparseSlabs && slabs <= tuning::kMostSparseSlabs;
  return tuning::kMostGuessBytes / (may_be_sparse ? 2 : 1);
}

// A multiprocessor's CTAs start a cycle apart for so many bytes of their tile, or else together.
int stagger_rate(const Launch& launch, const Gpu& gpu, bool is_dynamic) {
  const Scheme& scheme = launch.kernel.scheme;
  const auto multiprocessors = static_cast<uint32_t>(gpu.multiprocessors);
  const bool has_several = launch.ctas > tuning::kMostUnstaggeredCtas * multiprocessors;
  if (launch.kernel.pass() == Pass::kAmaxThenCast) {
    if (!has_several) return 0;
    const bool is_busy =
        combines(scheme) || (scheme.recipe.has_global_scale() && scheme.recipe.writes_transposed());
    return is_busy && launch.ctas > launch.resident ? tuning::kBusyStaggerBytesPerCycle
                                                    : tuning::kStaggerBytesPerCycle;
  }
  // After an amax, the first CTAs find their input in L2.
  const bool follows_amax = is_dynamic && launch.kernel.pass() == Pass::kCast;
  if (launch.ctas >= launch.resident * (follows_amax ? tuning::kLeastWavesAfterAmax : 1))
    return tuning::kStaggerBytesPerCycle;
  const bool is_uneven = launch.ctas % multiprocessors - 1 < multiprocessors / 2;
  return has_several && is_uneven && !follows_amax && !scheme.recipe.per_tensor()
             ? tuning::kUnevenStaggerBytesPerCycle
             : 0;
}

}  // namespace

uint32_t ctas_for(const Kernel& kernel, const Item& item, uint32_t resident) {
  const Job& job = item.job;
  const auto tiles_of = [&](int rows) {
    return tile_count(kernel.tiling, kernel.scheme.recipe, {rows, job.cols});
  };
  uint32_t ctas = tiles_of(job.rows);
  if (kernel.variant->strides()) {
    // Each segment may end in a tile or a row of patches that it does not fill, or be empty and have a tile.
    if (!kernel.tiling.joins_segments)
      ctas += static_cast<uint32_t>(job.segment_count) +
              static_cast<uint32_t>(std::min(job.segment_count, job.rows)) * (tiles_of(1) - 1);
    // Those that meet must all run at once.
    const bool is_dense =
        kernel.scheme.segments == Segments::kOffsets && kernel.pass() != Pass::kAmaxThenCast;
    ctas = std::min(ctas, (is_dense ? tuning::kOffsetWaves : 1) * resident);
    if (halves_its_wave(kernel, item, resident)) ctas = std::min(ctas, resident / 2);
  } else if (kernel.variant->walks_segments()) {
    ctas = first_tile_at(kernel.tiling, kernel.scheme.recipe, {job.slab_rows, job.cols}, job.segment_count);
  }
  const auto cluster = static_cast<uint32_t>(kernel.cluster);
  return (ctas + cluster - 1) & -cluster;
}

Cache cache_for(const Kernel& kernel, const Workload& workload) {
  // A cast follows an amax, and a gradient's halves may each read the same operands.
  const bool is_read_again = kernel.pass() == Pass::kAmax || kernel.scheme.recipe.differentiates();
  const int64_t bytes = workload.bytes(kernel.scheme);
  const bool is_busy = kernel.pass() == Pass::kAmaxThenCast &&
                       (kernel.scheme.recipe.has_global_scale() || combines(kernel.scheme)) &&
                       workload.families() > 1 &&
                       bytes >= tuning::kLeastEvictedFamilyBytes * workload.families();
  const int64_t most = tuning::kMostEvictedBytes * (is_busy ? 2 : 1);
  return is_read_again || bytes > most ? Cache::kNormal : Cache::kEvictFirst;
}

uint16_t guessers_for(const Kernel& kernel, const Item& item) {
  const int bytes = guess_bytes(kernel, item);
  return static_cast<uint16_t>(bytes / tuning::kGuessBytesPerThread / kernel.tiling.threads);
}

uint8_t stagger_for(const Launch& launch, const Gpu& gpu, bool is_dynamic) {
  const int rate = stagger_rate(launch, gpu, is_dynamic) * gpu.multiprocessors;
  return rate == 0 ? 0 : static_cast<uint8_t>(std::min((launch.shared_bytes + rate / 2) / rate, UINT8_MAX));
}

}  // namespace pdlq
