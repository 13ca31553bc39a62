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

// One warp of a CTA takes part. A lone thread would do, but after a wait that may split a warp the compiler
// keeps nothing in uniform registers, and the cast then takes a dozen more of each thread's.
class Meeting {
 public:
  struct Order {
    static constexpr uint32_t kOwn = UINT32_MAX;

    uint32_t tile;  // to measure next, or kOwn to cast that one under the family's amax
    Magnitude amax;
  };

  PDLQ_DEVICE Meeting(const Tile& any, uint32_t tiles)
      : counters_(any.job, any.segment.index), tiles_(tiles) {}

  // While its own tile loads.
  [[nodiscard]] PDLQ_DEVICE Magnitude highest_so_far() const {
    return counters_.highest(Counters::kArrivals);
  }

  // After its own tile.
  [[nodiscard]] PDLQ_DEVICE Order arrive(Magnitude amax, Magnitude seen, uint32_t patience) const {
    if (tiles_ == 1) return {Order::kOwn, amax};
    if (lane_index() == 0) counters_.add(Counters::kArrivals, amax, seen);
    return wait(patience);
  }

  // After a tile that it was ordered to measure.
  [[nodiscard]] PDLQ_DEVICE Order report(Magnitude amax) const {
    if (lane_index() == 0) counters_.add(Counters::kReports, amax);
    const uint32_t ticket = take_ticket();
    return ticket < tiles_ ? order_for(ticket) : wait(tuning::kPatience);
  }

 private:
  // Last tile first, so that L2 holds those that are cast next.
  [[nodiscard]] PDLQ_DEVICE Order order_for(uint32_t ticket) const { return {tiles_ - 1 - ticket, 0}; }

  [[nodiscard]] PDLQ_DEVICE uint32_t take_ticket() const {
    return agreed(lane_index() == 0 ? counters_.take_ticket() : 0);
  }

  [[nodiscard]] PDLQ_DEVICE Order wait(uint32_t patience) const {
    constexpr unsigned kNapNanoseconds = 100;
    for (uint32_t looks = 0;; ++looks) {
      // Either tally will do, and one request reads both.
      const uint32_t flagged = __reduce_max_sync(kAllLanes, counters_.look(lane_index() % 2, tiles_));
      if (flagged != 0) return {Order::kOwn, flagged & ~kSignBit};
      if (looks == patience) {
        if (const uint32_t ticket = take_ticket(); ticket < tiles_) return order_for(ticket);
      }
      if (looks == Counters::kMostLooks) Counters::give_up();
      __nanosleep(kNapNanoseconds);
    }
  }

  Counters counters_;
  uint32_t tiles_;
};

// Measures the CTA's own tile of a family, meets the others, and casts it. `tile_at` makes that one for
// Order::kOwn, and any of the family's `tiles` by its number. Waiting is known to be useless if they are more
// than the `resident` CTAs that can run at once. One copy of the body serves the own tile, any that the
// meeting hands out, and then the own one again.
template <class Body, class TileAt>
PDLQ_DEVICE void measure_then_cast(uint32_t tiles, uint32_t resident, TileAt tile_at) {
  using Order = Meeting::Order;
  __shared__ Order posted;
  bool has_arrived = false;
  for (uint32_t index = Order::kOwn;; has_arrived = true) {
    const bool is_own = index == Order::kOwn;
    const Tile tile = tile_at(index);
    Body body(tile);
    body.load();
    if (is_own) body.prepare();
    const Magnitude seen =
        !tile.tiling.is_bounded() && agreed_warp_index() == 0 ? Meeting(tile, tiles).highest_so_far() : 0;
    const Magnitude amax = tile_amax(tile, body.measure());
    if (agreed_warp_index() == 0 && !(is_own && has_arrived)) {
      const Meeting meeting(tile, tiles);
      if (is_own && lane_index() == 0) raise_amax(tile.job.whole.amax, tile.segment, amax);
      const Order order = is_own ? meeting.arrive(amax, seen, tiles > resident ? 0 : tuning::kPatience)
                                 : meeting.report(amax);
      if (lane_index() == 0) posted = order;
    }
    __syncthreads();
    const Order order = posted;
    if (is_own && order.tile == Order::kOwn) return cast(body, Quantizer(tile, Statistic{order.amax}));
    index = order.tile;
  }
}

}  // namespace pdlq::cuda
