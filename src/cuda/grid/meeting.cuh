// How the CTAs of one launch agree on a family's amax, each holding its own tile meanwhile.
//
// Each adds its tile's amax, counts itself, and waits for the count to be full. That alone would deadlock
// where some of them cannot start until others end. So a CTA that loses patience lets go of its tile, and
// takes tickets to measure the whole family again, with whichever others do so. A ticket's holder is running
// and waits for nobody, so this ends however little of the GPU is free.
#pragma once

#include "cuda/grid/counters.cuh"
#include "cuda/grid/passes.cuh"

namespace pdlq::cuda {

// Stands for a CTA's own tile among the numbers of its family's.
inline constexpr uint32_t kOwnTile = UINT32_MAX;

// One warp of a CTA takes part. A lone thread would do, but after a wait that may split a warp the compiler
// keeps nothing in uniform registers, and the cast then takes a dozen more of each thread's. A job that
// has_both_sides has two amaxes, which one meeting finds.
template <int kSides>
class Meeting {
 public:
  using Amaxes = std::array<Magnitude, kSides>;

  struct Order {
    uint32_t tile;  // to measure next, or kOwnTile to cast that one under the family's amaxes
    Amaxes amaxes;
  };

  PDLQ_DEVICE Meeting(const Tile& any, uint32_t tiles)
      : job_(any.job), segment_(any.segment.index), tiles_(tiles) {}

  // While its own tile loads.
  [[nodiscard]] PDLQ_DEVICE Amaxes highest_so_far() const {
    Amaxes seen;
#pragma unroll
    for (int side = 0; side < kSides; ++side) seen[side] = counters(side).highest(Counters::kArrivals);
    return seen;
  }

  // After its own tile.
  PDLQ_DEVICE void arrive(const Amaxes& amaxes, const Amaxes& seen) const {
    if (tiles_ != 1) count(Counters::kArrivals, amaxes, seen);
  }

  // After it has arrived with those. Waiting is useless if the tiles are more than the CTAs that run at once.
  [[nodiscard]] PDLQ_DEVICE Order await(const Amaxes& amaxes, uint32_t resident) const {
    const uint32_t patience = tiles_ > resident ? 0 : tuning::kPatience;
    return tiles_ == 1 ? Order{kOwnTile, amaxes} : wait(patience);
  }

  // After a tile that it was ordered to measure.
  [[nodiscard]] PDLQ_DEVICE Order report(const Amaxes& amaxes) const {
    count(Counters::kReports, amaxes, {});
    const uint32_t ticket = take_ticket();
    return ticket < tiles_ ? order_for(ticket) : wait(tuning::kPatience);
  }

 private:
  [[nodiscard]] PDLQ_DEVICE Counters counters(int side) const {
    return {job_, side + 1 < kSides ? job_.plain_whole : job_.whole, segment_};
  }

  PDLQ_DEVICE void count(int tally, const Amaxes& amaxes, const Amaxes& seen) const {
    if (lane_index() != 0) return;
    Amaxes earlier;
#pragma unroll
    for (int side = 0; side < kSides; ++side)
      earlier[side] = counters(side).raise(tally, amaxes[side], seen[side]);
#pragma unroll
    for (int side = 0; side < kSides; ++side) counters(side).add(tally, amaxes[side], earlier[side]);
  }

  // Last tile first, so that L2 holds those that are cast next.
  [[nodiscard]] PDLQ_DEVICE Order order_for(uint32_t ticket) const { return {tiles_ - 1 - ticket, {}}; }

  [[nodiscard]] PDLQ_DEVICE uint32_t take_ticket() const {
    return agreed(lane_index() == 0 ? counters(0).take_ticket() : 0);
  }

  // False while an amax is not yet known.
  PDLQ_DEVICE bool look(Amaxes& amaxes) const {
    uint32_t flags = kSignBit;
#pragma unroll
    for (int side = 0; side < kSides; ++side) {
      // Either tally will do, and one request reads both.
      const uint32_t flagged = __reduce_max_sync(kAllLanes, counters(side).look(lane_index() % 2, tiles_));
      flags &= flagged;
      amaxes[side] = flagged & ~kSignBit;
    }
    return flags != 0;
  }

  [[nodiscard]] PDLQ_DEVICE Order wait(uint32_t patience) const {
    constexpr unsigned kNapNanoseconds = 100;
    for (uint32_t looks = 0;; ++looks) {
      if (Amaxes amaxes; look(amaxes)) return {kOwnTile, amaxes};
      if (looks == patience) {
        if (const uint32_t ticket = take_ticket(); ticket < tiles_) return order_for(ticket);
      }
      if (looks == Counters::kMostLooks) Counters::give_up();
      __nanosleep(kNapNanoseconds);
    }
  }

  const Job& job_;
  int segment_;
  uint32_t tiles_;
};

// The kernels of one body share these, which makes them quicker to compile.
template <class Amaxes, class Body>
PDLQ_DEVICE Amaxes measure_sides(const Tile& tile, Body& body) {
  Amaxes amaxes;
  for_each_side(tile, body, [&](int side, const Tile& own, auto& part) PDLQ_INLINE {
    amaxes[side] = tile_amax(own, part.measure());
  });
  return amaxes;
}

template <class Amaxes, class Body>
PDLQ_DEVICE void record_sides(const Tile& tile, Body& body, const Amaxes& amaxes) {
  for_each_side(tile, body, [&](int side, const Tile& own, auto& /*part*/) PDLQ_INLINE {
    if (lane_index() == 0) raise_amax(own.job.whole.amax, own.segment, amaxes[side]);
  });
}

template <class Amaxes, class Body>
PDLQ_DEVICE void cast_sides(const Tile& tile, Body& body, const Amaxes& amaxes) {
  for_each_side(tile, body, [&](int side, const Tile& own, auto& part) PDLQ_INLINE {
    cast(part, Quantizer(own, Statistic{amaxes[side]}));
  });
  if constexpr (requires { body.finish(); }) body.finish();
}

// Measures the CTA's own tile of a family, meets the others, and casts it. `tile_at` makes that one for
// kOwnTile, and any of the family's `tiles` by its number. One copy of the body serves the own tile, any that
// the meeting hands out, and then the own one again.
template <class Compiled, class TileAt>
PDLQ_DEVICE void measure_then_cast(typename Compiled::Holder& holder, uint32_t tiles, uint32_t resident,
                                   const TileAt& tile_at) {
  using Ours = Meeting<Compiled::kTiling.both_sides ? 2 : 1>;
  using Amaxes = Ours::Amaxes;
  __shared__ typename Ours::Order posted;
  constexpr uint32_t kArriving = kOwnTile - 1;  // the own tile, for the first time
  for (uint32_t index = kArriving;;) {
    const bool is_own = index >= kArriving;
    const Tile tile = tile_at(is_own ? kOwnTile : index);
    auto body = holder.body_for(tile);
    body.load();
    if (is_own) body.prepare();
    const Amaxes seen =
        !tile.tiling.is_bounded() && agreed_warp_index() == 0 ? Ours(tile, tiles).highest_so_far() : Amaxes{};
    if (tile.tiling.cut == Cut::kPatches) keep_order();  // or else it would look only once the patch is in
    const auto amaxes = measure_sides<Amaxes>(tile, body);
    const bool takes_part = agreed_warp_index() == 0 && index != kOwnTile;
    const Ours meeting(tile, tiles);
    if (takes_part && is_own) {
      meeting.arrive(amaxes, seen);
      record_sides(tile, body, amaxes);
    }
    if constexpr (requires { body.anticipate(); }) body.anticipate();
    if (takes_part) {
      const auto order = is_own ? meeting.await(amaxes, resident) : meeting.report(amaxes);
      if (lane_index() == 0) posted = order;
    }
    __syncthreads();
    const auto order = posted;
    if (is_own && order.tile == kOwnTile) return cast_sides(tile, body, order.amaxes);
    index = order.tile;
  }
}

}  // namespace pdlq::cuda
