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
// keeps nothing in uniform registers, and the cast then takes a dozen more of each thread's.
//
// A job that has_both_sides has two amaxes. A CTA arrives with the plain one before it finds the other, and
// waits for that other only once its plain side is cast, so it has work to do during either wait.
template <int kSides>
class Meeting {
 public:
  using Amaxes = std::array<Magnitude, kSides>;

  struct Order {
    uint32_t tile;   // to measure next, or kOwnTile to cast that one under the family's amaxes
    Amaxes flagged;  // as Counters::look gives them; the first is known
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

  // After a side of its own tile.
  PDLQ_DEVICE void arrive(int side, Magnitude amax, Magnitude seen) const {
    if (tiles_ != 1) count(side, Counters::kArrivals, amax, seen);
  }

  // After it has arrived with those. Waiting is useless if the tiles are more than the CTAs that run at once.
  [[nodiscard]] PDLQ_DEVICE Order await(const Amaxes& amaxes, uint32_t resident) const {
    const uint32_t patience = tiles_ > resident ? 0 : tuning::kPatience;
    if (tiles_ != 1) return wait(patience);
    Order order = {kOwnTile, amaxes};
#pragma unroll
    for (Magnitude& amax : order.flagged) amax |= kSignBit;
    return order;
  }

  // After a tile that it was ordered to measure.
  [[nodiscard]] PDLQ_DEVICE Order report(const Amaxes& amaxes) const {
#pragma unroll
    for (int side = 0; side < kSides; ++side) count(side, Counters::kReports, amaxes[side], 0);
    const uint32_t ticket = take_ticket();
    return ticket < tiles_ ? order_for(ticket) : wait(tuning::kPatience);
  }

  // For any warp. It needs no patience: whoever has counted the first side counts the other without a wait.
  [[nodiscard]] PDLQ_DEVICE Magnitude amax_of(int side, const Order& order) const {
    uint32_t flagged = order.flagged[side];
    for (uint32_t looks = 0; side != 0 && flagged == 0; ++looks) {
      if (looks != 0) nap(looks);
      flagged = look(side);
    }
    return flagged & ~kSignBit;
  }

 private:
  [[nodiscard]] PDLQ_DEVICE Counters counters(int side) const {
    return {job_, side + 1 < kSides ? job_.plain_whole : job_.whole, segment_};
  }

  PDLQ_DEVICE void count(int side, int tally, Magnitude amax, Magnitude seen) const {
    if (lane_index() == 0) counters(side).add(tally, amax, counters(side).raise(tally, amax, seen));
  }

  // Last tile first, so that L2 holds those that are cast next.
  [[nodiscard]] PDLQ_DEVICE Order order_for(uint32_t ticket) const { return {tiles_ - 1 - ticket, {}}; }

  [[nodiscard]] PDLQ_DEVICE uint32_t take_ticket() const {
    return agreed(lane_index() == 0 ? counters(0).take_ticket() : 0);
  }

  // Either tally will do, and one request reads both.
  [[nodiscard]] PDLQ_DEVICE uint32_t look(int side) const {
    return __reduce_max_sync(kAllLanes, counters(side).look(lane_index() % 2, tiles_));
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
      if (order.flagged[0] != 0) return order;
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
                               const typename Ours::Amaxes& seen) {
  typename Ours::Amaxes amaxes;
  for_each_side(tile, body, [&](int side, const Tile& own, auto& part) PDLQ_INLINE {
    amaxes[side] = tile_amax(own, part.measure());
    if (agreed_warp_index() != 0 || !arrives) return;
    meeting.arrive(side, amaxes[side], seen[side]);
    if (lane_index() == 0) raise_amax(own.job.whole.amax, own.segment, amaxes[side]);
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
    const Ours meeting(tile, tiles);
    const Amaxes seen =
        !tile.tiling.is_bounded() && agreed_warp_index() == 0 ? meeting.highest_so_far() : Amaxes{};
    if (tile.tiling.cut == Cut::kPatches) keep_order();  // or else it would look only once the patch is in
    const Amaxes amaxes = measure_sides(tile, body, meeting, index == kArriving, seen);
    if constexpr (requires { body.anticipate(); }) body.anticipate();
    if (agreed_warp_index() == 0 && index != kOwnTile) {
      const auto order = is_own ? meeting.await(amaxes, resident) : meeting.report(amaxes);
      if (lane_index() == 0) posted = order;
    }
    __syncthreads();
    const auto order = posted;
    if (is_own && order.tile == kOwnTile) return cast_sides(tile, body, meeting, order);
    index = order.tile;
  }
}

}  // namespace pdlq::cuda
