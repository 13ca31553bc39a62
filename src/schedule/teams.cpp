#include "schedule/teams.h"

#include <algorithm>
#include <bit>

#include "schedule/tuning.h"

namespace pdlq {
namespace {

// The threads that share a row, or else a whole tensor, and how many such teams a launch has.
struct Teams {
  int64_t count;
  int64_t threads;

  [[nodiscard]] bool overflow(const Gpu& gpu) const {
    return count * threads > int64_t{tuning::kWholeProcessorThreads} * gpu.multiprocessors;
  }
};

bool is_gated(const Recipe& recipe) { return recipe.input_width() == 2; }

// Whether a row's CTAs, in a cluster of this size, would load the multiprocessors unevenly.
bool is_unwieldy(const Teams& rows, int cluster, const Recipe& recipe, const Gpu& gpu) {
  if (rows.threads < tuning::kWholeProcessorThreads) return false;
  if (is_gated(recipe) && rows.overflow(gpu)) return rows.threads / cluster > tuning::kMostGatedThreads;
  const int64_t percent = (rows.count * cluster * 100 - 1) / gpu.multiprocessors;
  return rows.threads / cluster >= tuning::kWholeProcessorThreads &&
         (percent < tuning::kLeastWholeProcessorPercent || percent >= 100);
}

int cluster_for(const Tiling& tiling, const Recipe& recipe, const Teams& teams, const Gpu& gpu) {
  const bool by_row = tiling.cut == Cut::kRows;
  const bool is_slow_alone = tiling.owns_rows
                                 ? tiling.chunks > 1 || teams.count <= tuning::kMostSplitShortRows
                                 : teams.threads * recipe.input_width() > tuning::kMostSoloChunks;
  const auto gains = [&](int cluster) {
    return is_slow_alone && teams.threads / cluster >= tiling.threads &&
           (!by_row || teams.threads >= kPartialSums) && teams.count * cluster <= gpu.multiprocessors;
  };
  int cluster = 1;
  while (cluster < tuning::kMostCluster &&
         (teams.threads / cluster > tiling.most_threads || gains(2 * cluster) ||
          (by_row && is_unwieldy(teams, cluster, recipe, gpu))))
    cluster *= 2;
  return cluster;
}

// A cluster needs threads only for the spans that its row reaches: see cuda/bodies/rows.cuh. But where gated
// rows all run at once, several CTAs to a multiprocessor, smaller ones take up to a tenth longer.
int64_t threads_for(const Kernel& kernel, const Teams& teams, int cols, const Gpu& gpu) {
  const int span_shift = log2_of(kPartialSums * kernel.tiling.chunks * kChunk);
  const int64_t needed = int64_t{shift_up(cols, span_shift)} * kPartialSums;
  const bool would_lose = is_gated(kernel.scheme.recipe) && !teams.overflow(gpu) &&
                          teams.count * kernel.cluster > gpu.multiprocessors;
  const bool trims = kernel.tiling.trims && kernel.cluster > 1 && !would_lose &&
                     needed * 100 <= teams.threads * tuning::kMostTrimmedPercent;
  return (trims ? needed : teams.threads) / kernel.cluster;
}

}  // namespace

bool hold_a_team(Kernel& kernel, const Workload& workload, const Gpu& gpu) {
  Tiling& tiling = kernel.tiling;
  const Recipe& recipe = kernel.scheme.recipe;
  const auto chunks = static_cast<uint64_t>(workload.rows * items_across(tiling, recipe, workload.widest));
  const Teams teams = tiling.cut == Cut::kRows
                          ? Teams{workload.rows, int64_t{1} << team_shift(tiling, recipe, workload.widest)}
                          : Teams{1, static_cast<int64_t>(std::bit_ceil(chunks))};
  if (recipe.normalizes() && teams.threads > tiling.most_threads)
    return false;  // a kernel hands on only so many spans
  if (tiling.clusters && gpu.has_pdl) kernel.cluster = cluster_for(tiling, recipe, teams, gpu);
  if (teams.threads / kernel.cluster > tiling.most_threads) return false;
  tiling.threads =
      std::max(tiling.threads, static_cast<int>(threads_for(kernel, teams, workload.widest, gpu)));
  return true;
}

}  // namespace pdlq
