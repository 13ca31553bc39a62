// The pass of a CTA that holds its tile through a meeting: it measures, waits and casts.
#pragma once

#include <utility>

#include "cuda/grid/meeting.cuh"
#include "cuda/grid/passes.cuh"

namespace pdlq::cuda {

// The kernels of one body share these, which makes them quicker to compile.
template <class Ours, class Body>
PDLQ_DEVICE auto measure_sides(const Tile& tile, Body& body, const Ours& meeting, bool arrives,
                               typename Ours::Tallies& others) {
  using Amaxes = Ours::Amaxes;
  // A needless test would be a branch, and ptxas would put it after the wait for a strip's values.
  const bool is_late = tile.tiling.scouts() && !arrives;
  const Amaxes peeked =
      !tile.tiling.is_bounded() && agreed_warp_index() == 0 ? meeting.peek(is_late) : Amaxes{};
  if (tile.tiling.cut == Cut::kPatches) keep_order();  // or else it would look only once the patch is in
  Amaxes amaxes;
  for_each_side(tile, body, [&](int side, const Tile& own, auto& part) PDLQ_INLINE {
    amaxes[side] = tile_amax(own, part.measure());
    if (agreed_warp_index() != 0) return;
    if (arrives && lane_index() == 0) raise_amax(own.job.whole.amax, own.segment, amaxes[side]);
    // A late CTA has no count, and `await` goes by the flag alone.
    others[side] = arrives ? meeting.arrive(side, amaxes[side], peeked[side]) : Tally{0, peeked[side]};
  });
  return amaxes;
}

template <class Ours, class Body>
PDLQ_DEVICE void cast_sides(const Tile& tile, Body& body, const Ours& meeting,
                            const typename Ours::Order& order) {
  for_each_side(tile, body, [&](int side, const Tile& own, auto& part) PDLQ_INLINE {
    cast(part, Quantizer(own, Statistic{meeting.amax_of(side, order)}));
  });
  if constexpr (requires { body.finish(); }) body.finish();
}

// Without scouts, waiting is useless if the tiles are more than the CTAs that run at once.
template <bool kMayScout>
PDLQ_DEVICE uint32_t patience_for(const Rank& rank) {
  if (kMayScout) return tuning::kPatience + rank.tiles / tuning::kScoutedTilesPerLook;
  return rank.tiles > rank.resident ? 0 : tuning::kPatience;
}

// For the whole CTA, after any errand but a scout's.
template <bool kCastsEarly, class Ours, bool kMayScout>
PDLQ_DEVICE auto next_order(const Ours& meeting, const Rank& rank, Errand<kMayScout> errand,
                            const typename Ours::Tallies& others, const typename Ours::Amaxes& amaxes) {
  __shared__ typename Ours::Order posted;
  const uint32_t quorum = kCastsEarly ? rank.tiles - rank.tiles / tuning::kTilesPerStraggler : 0;
  if (agreed_warp_index() == 0 && !errand.knows_amax()) {
    const auto order = errand.is_own() ? meeting.await(others, patience_for<kMayScout>(rank), quorum)
                                       : meeting.report(amaxes);
    if (lane_index() == 0) posted = order;
  }
  __syncthreads();
  return posted;
}

// Casts the CTA's own tile under an `order` that may come of a quorum. The few tiles that are still out
// seldom raise the amax, so the plain side goes ahead, and is cast again if they do. False if the CTA loses
// patience meanwhile, and so has a new order.
template <class Body>
PDLQ_DEVICE bool cast_early(const Tile& tile, Body& body, const Meeting<1>& meeting, const Rank& rank,
                            Meeting<1>::Order& order) {
  __shared__ Meeting<1>::Order posted;  // once, since a second wait has no quorum
#pragma unroll 1
  for (Magnitude earlier = UINT32_MAX; order.tile == kOwnTile; order = posted) {
    const Magnitude amax = meeting.amax_of(0, order);
    Quantizer quantizer(tile, Statistic{amax});
    if (std::exchange(earlier, amax) != amax) body.cast_plain(quantizer);
    if (is_final(order.flagged[0])) {
      body.cast_rest(quantizer);
      quantizer.finish();
      return true;
    }
    if (agreed_warp_index() == 0) {
      const auto next = meeting.wait(patience_for<true>(rank));
      if (lane_index() == 0) posted = next;
    }
    __syncthreads();
  }
  return false;
}

// Measures the CTA's own tile of a family, meets the others, and casts it. One copy of the body serves every
// errand, whose tile `tile_at` makes. `look_ahead` is for one warp that would otherwise wait.
template <class Compiled, class TileAt, class LookAhead>
PDLQ_DEVICE void measure_then_cast(typename Compiled::Holder& holder, const Rank& rank, const TileAt& tile_at,
                                   const LookAhead& look_ahead) {
  using Ours = Meeting<Compiled::kTiling.both_sides ? 2 : 1>;
  constexpr bool kMayScout = Compiled::kTiling.scouts();
  for (auto errand = Errand<kMayScout>::first(rank);;) {
    const Tile tile = tile_at(errand);
    auto body = holder.body_for(tile);
    body.load();
    if (errand.is_own()) body.prepare();
    const Ours meeting(tile, rank.tiles);
    typename Ours::Tallies others{};
    const auto amaxes = measure_sides(tile, body, meeting, errand.arrives(), others);
    if (errand.scouts()) {
      errand = errand.after_scouting(rank);
      __syncthreads();
      continue;
    }
    if constexpr (requires { body.anticipate(); }) body.anticipate();
    if constexpr (Compiled::kTiling.rows_ahead != 0) {
      if (agreed_warp_index() == 3 && rank.tiles <= rank.resident) look_ahead(tile);
    }
    auto order = next_order<Compiled::kCastsEarly>(meeting, rank, errand, others, amaxes);
    if constexpr (Compiled::kCastsEarly) {
      if (errand.is_own() && cast_early(tile, body, meeting, rank, order)) return;
    } else {
      if (errand.is_own() && order.tile == kOwnTile) return cast_sides(tile, body, meeting, order);
    }
    errand = Errand<kMayScout>(order.tile);
  }
}

}  // namespace pdlq::cuda
