// What the two bodies for whole rows share: the team of threads that a row has.
#pragma once

#include "cuda/stages/source.cuh"
#include "cuda/warp/cluster.cuh"
#include "schedule/tuning.h"

namespace pdlq::cuda {

struct Team {
  PDLQ_DEVICE explicit Team(const Tile& tile)
      : shift(team_shift(tile.tiling, tile.scheme.recipe, tile.job.cols)) {
    const uint64_t thread = uint64_t{tile.index} * static_cast<uint32_t>(tile.tiling.threads) + threadIdx.x;
    const bool may_be_trimmed = tile.tiling.trims && cluster_shift() != 0;
    row = static_cast<int>(may_be_trimmed ? tile.index >> cluster_shift() : thread >> shift);
    rank = static_cast<int>(thread) & ((1 << shift) - 1);
  }

  int shift;  // the log2 of its threads
  int row;
  int rank;  // this thread's, unless a cluster is trimmed
};

// Asks L2 for a row that a later CTA will read.
PDLQ_DEVICE void prefetch_later_row(const Tile& tile, const Source<>& source, const Team& team) {
  if (kPrefetchesRuns && team.rank != 0) return;
  const int size = size_of(tile.scheme.type);
  const auto rows_in = [&](int bytes) {
    return bytes / size >> bit_width(static_cast<uint32_t>(tile.job.cols) | 1U);
  };
  const int ahead = rows_in(tuning::kPrefetchBytes) >> (source.has_second() ? 1 : 0);
  const Spot spot = Spot::within(tile.extent(), team.row + ahead, 0);
  if (ahead == 0 || team.row < rows_in(tuning::kUnprefetchedBytes) || source.live(spot) <= 0) return;
  const auto ask = [&](const uint8_t* row) {
    prefetch_run(row, static_cast<uint32_t>(tile.job.cols * size), team.rank, 1 << team.shift);
  };
  ask(source.address(spot));
  if (source.has_second()) ask(source.second_address(spot, source.address(spot)));
}

}  // namespace pdlq::cuda
