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

// One thread of a CTA takes part.
class Meeting {
 public:
  struct Order {
    static constexpr uint32_t kCast = UINT32_MAX;

    uint32_t tile;  // to measure next, or kCast
    Magnitude amax;
  };

  PDLQ_DEVICE Meeting(const Tile& any, uint32_t tiles)
      : counters_(any.job, any.segment.index), tiles_(tiles) {}

  // After its own tile.
  [[nodiscard]] PDLQ_DEVICE Order arrive(Magnitude amax, uint32_t patience) const {
    if (tiles_ == 1) return {Order::kCast, amax};
    atomicMax(counters_.word(kJointAmax), amax);
    counters_.add(kTilesDone, 1);
    return wait(patience);
  }

  // After a tile that it was ordered to measure.
  [[nodiscard]] PDLQ_DEVICE Order report(Magnitude amax) const {
    atomicMax(counters_.word(kJointAmax), amax);
    const uint32_t ticket = atomicAdd(counters_.word(kTicketsTaken), 1);
    if (counters_.add(kOutcome, 1) + 1 == tiles_) counters_.add(kTilesDone, tiles_);
    return ticket < tiles_ ? order_for(ticket) : wait(tuning::kPatience);
  }

 private:
  // Last tile first, so that L2 holds those that are cast next.
  [[nodiscard]] PDLQ_DEVICE Order order_for(uint32_t ticket) const { return {tiles_ - 1 - ticket, 0}; }

  [[nodiscard]] PDLQ_DEVICE Order wait(uint32_t patience) const {
    constexpr unsigned kNapNanoseconds = 100;
    for (uint32_t looks = 0; counters_.acquire(kTilesDone) < tiles_; ++looks) {
      if (looks == patience) {
        if (const uint32_t ticket = atomicAdd(counters_.word(kTicketsTaken), 1); ticket < tiles_)
          return order_for(ticket);
      }
      if (looks == Counters::kMostLooks) Counters::give_up();
      __nanosleep(kNapNanoseconds);
    }
    return {Order::kCast, counters_.read(kJointAmax)};
  }

  Counters counters_;
  uint32_t tiles_;
};

// Measures tile `own` of a family, meets the others, and casts it. `tile_at` makes any of the family's
// `tiles`. Waiting is known to be useless if they are more than the `resident` CTAs that can run at once. One
// copy of the body serves the own tile, any that the meeting hands out, and then the own one again.
template <class Body, class TileAt>
PDLQ_DEVICE void measure_then_cast(uint32_t own, uint32_t tiles, uint32_t resident, TileAt tile_at) {
  __shared__ Meeting::Order posted;
  enum class Turn : uint8_t { kOwn, kOrdered, kOwnAgain } turn = Turn::kOwn;
  for (uint32_t index = own;;) {
    const Tile tile = tile_at(index);
    Body body(tile);
    body.load();
    if (index == own) body.prepare();
    const Magnitude amax = tile_amax(tile, body.measure());
    if (thread_index() == 0 && turn != Turn::kOwnAgain) {
      const Meeting meeting(tile, tiles);
      if (turn == Turn::kOwn) raise_amax(tile.job.amax, tile.segment, amax);
      posted = turn == Turn::kOwn ? meeting.arrive(amax, tiles > resident ? 0 : tuning::kPatience)
                                  : meeting.report(amax);
    }
    __syncthreads();
    const Meeting::Order order = posted;
    const bool is_known = order.tile == Meeting::Order::kCast;
    if (is_known && index == own) return cast(body, Quantizer(tile, Statistic{order.amax}));
    index = is_known ? own : order.tile;
    turn = is_known ? Turn::kOwnAgain : Turn::kOrdered;
  }
}

}  // namespace pdlq::cuda
