// How the CTAs of one launch agree on a family's amax, each holding its own tile meanwhile.
//
// Each adds its tile's amax, counts itself, and waits for the count to be full. That alone would deadlock
// where some of them cannot start until others end. So a CTA that loses patience lets go of its tile, and
// takes tickets to measure the whole family again, with whichever others do so. A ticket's holder is running
// and waits for nobody, so this ends however little of the GPU is free.
#pragma once

#include "cuda/grid/counters.cuh"
#include "cuda/grid/errands.cuh"
#include "cuda/grid/passes.cuh"

namespace pdlq::cuda {

// One warp of a CTA takes part. A lone thread would do, but after a wait that may split a warp the compiler
// keeps nothing in uniform registers, and the cast then takes a dozen more of each thread's.
//
// A job that has_both_sides has two amaxes. A CTA arrives with the plain one before it finds the other, and
// waits for that other only once its plain side is cast, so it has work to do during either wait.
template <int kSides>
class Meeting {
 public:
  using Amaxes = std::array<Magnitude, kSides>;
  using Tallies = std::array<Tally, kSides>;

  struct Order {
    uint32_t tile;   // to measure next, or kOwnTile to cast that one under the family's amaxes
    Amaxes flagged;  // as a Tally gives them; the first is final
  };

  PDLQ_DEVICE Meeting(const Tile& any, uint32_t tiles)
      : job_(any.job), segment_(any.segment.index), tiles_(tiles) {}

  // While a tile loads. Only a CTA that is late can find an amax final, and only that one waits here.
  [[nodiscard]] PDLQ_DEVICE Amaxes peek(bool is_late) const {
    Amaxes flagged;
#pragma unroll
    for (int side = 0; side < kSides; ++side) {
      const auto look = [&] { return counters(side).look(Counters::kArrivals); };
      flagged[side] = is_late ? look().flagged(tiles_) : look().amax;
    }
    return flagged;
  }

  // After a side of its own tile, or of one that it scouts. The first lane gets what Counters::arrive gives.
  [[nodiscard]] PDLQ_DEVICE Tally arrive(int side, Magnitude amax, Magnitude peeked) const {
    if (tiles_ == 1 || lane_index() != 0) return {0, amax};
    // With two sides it has more to do than wait for a reply.
    return counters(side).template arrive<kSides == 1>(Counters::kArrivals, amax, peeked);
  }

  // After its own tile. The last to arrive, and most that are late, have seen enough.
  [[nodiscard]] PDLQ_DEVICE Order await(const Tallies& others, uint32_t patience) const {
    Order order = {kOwnTile};
#pragma unroll
    for (int side = 0; side < kSides; ++side) order.flagged[side] = others[side].flagged(tiles_ - 1);
    return is_final(agreed(order.flagged[0])) ? order : wait(patience);
  }

  // After a tile that it was ordered to measure.
  [[nodiscard]] PDLQ_DEVICE Order report(const Amaxes& amaxes) const {
#pragma unroll
    for (int side = 0; side < kSides; ++side) {
      if (lane_index() == 0) counters(side).arrive(Counters::kReports, amaxes[side]);
    }
    const uint32_t ticket = take_ticket();
    return ticket < tiles_ ? order_for(ticket) : wait(tuning::kPatience);
  }

  // For any warp. It needs no patience: whoever has counted the first side counts the other without a wait.
  [[nodiscard]] PDLQ_DEVICE Magnitude amax_of(int side, const Order& order) const {
    uint32_t flagged = order.flagged[side];
    for (uint32_t looks = 0; side != 0 && !is_final(flagged); ++looks) {
      if (looks != 0) nap(looks);
      flagged = look(side);
    }
    return flagged & ~kSignBit;
  }

 private:
  [[nodiscard]] PDLQ_DEVICE Counters counters(int side) const {
    return {job_, side + 1 < kSides ? job_.plain_whole : job_.whole, segment_};
  }

  // Last tile first, so that L2 holds those that are cast next.
  [[nodiscard]] PDLQ_DEVICE Order order_for(uint32_t ticket) const { return {tiles_ - 1 - ticket, {}}; }

  [[nodiscard]] PDLQ_DEVICE uint32_t take_ticket() const {
    return agreed(lane_index() == 0 ? counters(0).take_ticket() : 0);
  }

  // Either tally will do, and one request reads both.
  [[nodiscard]] PDLQ_DEVICE uint32_t look(int side) const {
    return __reduce_max_sync(kAllLanes, counters(side).look(lane_index() % kTallies).flagged(tiles_));
  }

  static PDLQ_DEVICE void nap(uint32_t looks) {
    constexpr unsigned kNapNanoseconds = 100;
    if (looks == Counters::kMostLooks) Counters::give_up();
    __nanosleep(kNapNanoseconds);
  }

  [[nodiscard]] PDLQ_DEVICE Order wait(uint32_t patience) const {
    for (uint32_t looks = 0;; ++looks) {
      Order order = {kOwnTile};
#pragma unroll
      for (int side = 0; side < kSides; ++side) order.flagged[side] = look(side);
      if (is_final(order.flagged[0])) return order;
      if (looks == patience) {
        if (const uint32_t ticket = take_ticket(); ticket < tiles_) return order_for(ticket);
      }
      nap(looks);
    }
  }

  const Job& job_;
  int segment_;
  uint32_t tiles_;
};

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
template <class Ours, bool kMayScout>
PDLQ_DEVICE auto next_order(const Ours& meeting, const Rank& rank, Errand<kMayScout> errand,
                            const typename Ours::Tallies& others, const typename Ours::Amaxes& amaxes) {
  __shared__ typename Ours::Order posted;
  if (agreed_warp_index() == 0 && !errand.knows_amax()) {
    const auto order =
        errand.is_own() ? meeting.await(others, patience_for<kMayScout>(rank)) : meeting.report(amaxes);
    if (lane_index() == 0) posted = order;
  }
  __syncthreads();
  return posted;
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
    const auto order = next_order(meeting, rank, errand, others, amaxes);
    if (errand.is_own() && order.tile == kOwnTile) return cast_sides(tile, body, meeting, order);
    errand = Errand<kMayScout>(order.tile);
  }
}

}  // namespace pdlq::cuda
