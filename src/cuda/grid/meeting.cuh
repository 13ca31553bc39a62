// How the CTAs of one launch agree on a family's amax, each holding its own tile meanwhile.
//
// Each adds its tile's amax, counts itself, and waits for the count to be full. That alone would deadlock
// where some of them cannot start until others end. So a CTA that loses patience lets go of its tile, and
// takes tickets to measure the whole family again, with whichever others do so. A ticket's holder is running
// and waits for nobody, so this ends however little of the GPU is free.
#pragma once

#include "cuda/grid/counters.cuh"
#include "cuda/grid/errands.cuh"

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
    Amaxes flagged;  // as a Tally gives them; the first is final, unless a quorum has sufficed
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

  // After its own tile. The last to arrive, and most that are late, have seen enough. Unless `quorum` is
  // zero, so many tiles will do.
  [[nodiscard]] PDLQ_DEVICE Order await(const Tallies& others, uint32_t patience, uint32_t quorum) const {
    Order order = {kOwnTile};
#pragma unroll
    for (int side = 0; side < kSides; ++side) order.flagged[side] = others[side].flagged(tiles_ - 1);
    if (quorum != 0 && agreed(others[0].count) + 1 >= quorum) return order;
    return is_final(agreed(order.flagged[0])) ? order : wait(patience, quorum);
  }

  [[nodiscard]] PDLQ_DEVICE Order wait(uint32_t patience, uint32_t quorum = 0) const {
    for (uint32_t looks = 0;; ++looks) {
      Order order = {kOwnTile};
#pragma unroll
      for (int side = 0; side < kSides; ++side) order.flagged[side] = look(side, quorum);
      if (quorum != 0 ? order.flagged[0] != 0 : is_final(order.flagged[0])) return order;
      if (looks == patience) {
        if (const uint32_t ticket = take_ticket(); ticket < tiles_) return order_for(ticket);
      }
      nap(looks);
    }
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

  // Either tally will do, and one request reads both. One that is short of the quorum counts as zero.
  [[nodiscard]] PDLQ_DEVICE uint32_t look(int side, uint32_t quorum = 0) const {
    const Tally tally = counters(side).look(lane_index() % kTallies);
    return __reduce_max_sync(kAllLanes, tally.count < quorum ? 0 : tally.flagged(tiles_));
  }

  static PDLQ_DEVICE void nap(uint32_t looks) {
    constexpr unsigned kNapNanoseconds = 100;
    if (looks == Counters::kMostLooks) Counters::give_up();
    __nanosleep(kNapNanoseconds);
  }

  const Job& job_;
  int segment_;
  uint32_t tiles_;
};

}  // namespace pdlq::cuda
