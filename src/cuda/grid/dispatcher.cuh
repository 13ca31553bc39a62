// The warp of a conveyor that takes its tickets, and makes steps of them.
//
// A CTA holds no more patches of one family than it has bays. Any further ones it scouts: it only measures
// them, and reads them again once its tickets have passed the family. So no read that is counted in waits for
// its own family's amax, and nothing deadlocks however few CTAs run.
#pragma once

#include "cuda/grid/bit_stack.cuh"
#include "cuda/grid/board.cuh"
#include "cuda/grid/walks.cuh"

namespace pdlq::cuda {

template <class Compiled, class Table>
PDLQ_DEVICE Tile tile_at(const Table& table, const Whereabouts& where) {
  Tile tile = tile_of<Compiled>(
      table.header, {table.job(where.tensor), where.index, where.count, table.reciprocal(where.tensor)});
  if (Compiled::kVariant.walks_segments()) tile.segment = where.segment;
  return tile;
}

template <class Compiled, class Table>
class Dispatcher {
  static constexpr int kBays = Compiled::kTiling.bays;
  static constexpr bool kHasSegments = Compiled::kVariant.walks_segments();
  static_assert(Board::kCasts > kBays + Board::kTrays);

 public:
  PDLQ_DEVICE Dispatcher(const Table& table, const SegmentIndex& segments, Board& board)
      : table_(table), segments_(segments), board_(board) {}

  PDLQ_DEVICE void run() {
    BitStack<tuning::kMostConveyedTiles> scouted;
    TileRange family = {};
    int met = 0;  // of that family's tiles
    uint32_t ticket = take_ticket();
    // An atomic would queue behind the first loads.
    uint32_t spare = take_ticket();
    for (;;) {
      const bool is_past = ticket - family.first >= family.count;
      const bool is_late = is_past && !scouted.is_empty();
      const uint32_t number = is_late ? family.first + scouted.pop() : ticket;
      if (number >= (kHasSegments ? segments_.tiles() : table_.header.ctas)) break;
      const Whereabouts where = find(number, family);
      if (!is_late) met = is_past ? 1 : met + 1;
      const bool holds = is_late || met <= kBays;
      if (!holds) scouted.push(number - family.first);
      read(where, family, holds, !is_late);
      if (is_late) continue;
      // The sooner a ticket is taken, the longer may its family have to wait for it.
      if (spare == kTaken && steps_ >= 2) board_.done.await(steps_ - 2);
      ticket = spare != kTaken ? std::exchange(spare, uint32_t{kTaken}) : take_ticket();
    }
    drain();
  }

 private:
  static constexpr uint32_t kTaken = UINT32_MAX;

  [[nodiscard]] PDLQ_DEVICE uint32_t take_ticket() {
    const uint32_t ticket = agreed(lane_index() == 0 ? Counters(table_.job(0), 0).take_ticket() : 0);
    if (ticket < std::exchange(least_ticket_, ticket + 1)) Counters::give_up();
    return ticket;
  }

  PDLQ_DEVICE Whereabouts find(uint32_t number, TileRange& family) const {
    if constexpr (kHasSegments) {
      const Tile tile = segments_.tile(number);
      family = {number - tile.index, tile.count};
      return {tile.segment, 0, tile.index, tile.count};
    } else {
      const Found found = search(table_, number, tuning::kMostGuesses);
      family = found.job.family;
      return {{}, found.tensor, found.cta, found.ctas};
    }
  }

  PDLQ_DEVICE void read(const Whereabouts& where, TileRange family, bool holds, bool arrives) {
    const Tile tile = tile_at<Compiled>(table_, where);
    const Recipe& recipe = tile.scheme.recipe;
    const Source<> source(tile);
    const Extent corner = corner_of(locate_patch(tile));
    const Extent live = {tile.segment.rows - corner.rows, tile.job.cols - corner.cols};
    if (lane_index() == 0) {
      Step& step = board_.step(steps_);
      step.values = source.address({corner.rows, corner.cols});
      step.row_bytes = static_cast<uint32_t>(source.row_bytes());
      step.second_operand = tile.job.cols * size_of(tile.scheme.type);
      step.input = {tile.segment.input_rows - corner.rows, live.cols};
      step.where = where;
      step.is_last = 0;
    }
    board_.found.give(steps_);
    if (lane_index() == 0 && holds) {
      const OutputMap map = plain_map(tile);
      Cast& cast = board_.casts[held_ % Board::kCasts];
      cast.codes = map.codes_at(recipe, corner.rows, corner.cols);
      cast.codes_stride = static_cast<uint32_t>(map.codes_stride);
      cast.plain_rows = recipe.writes_plain() ? live.rows : 0;
      cast.live = live;
      cast.corner = corner;
      cast.family = family;
      cast.where = where;
    }
    if (holds) board_.posted.give(held_);
    start(live, holds, arrives);
  }

  // The last patches leave as if empty ones took their bays.
  PDLQ_DEVICE void drain() {
    if (lane_index() == 0) board_.casts[held_ % Board::kCasts].family = {};
    board_.posted.give(held_);
#pragma unroll 1
    for (int left = kBays; left != 0; --left) {
      if (Step& step = board_.step(steps_); lane_index() == 0) {
        step.values = table_.job(0).values;  // even a copy of no bytes must be aligned
        step.row_bytes = step.second_operand = 0;
        step.input = {};
        step.is_last = left == 1 ? 1 : 0;
      }
      board_.found.give(steps_);
      start({}, true, false);
    }
  }

  // Completes the next step, and hands it to the workers once they need wait for nothing.
  PDLQ_DEVICE void start(Extent live, bool holds, bool arrives) {
    const bool casts = holds && held_ >= kBays;
    const uint32_t oldest = held_ - kBays;
    if (lane_index() == 0) {
      Step& step = board_.step(steps_);
      step.live = live;
      step.cast = casts ? static_cast<int>(oldest % Board::kCasts) : Step::kNone;
      step.bay = holds ? static_cast<int>(held_ % kBays) : Step::kNone;
      step.arrives = arrives ? 1 : 0;
    }
    if (casts) board_.scaled.await(oldest);
    if (steps_ >= Board::kTrays) board_.cleared.await(steps_ - Board::kTrays);
    board_.ready.give(steps_++);
    held_ += holds ? 1 : 0;
  }

  const Table& table_;
  const SegmentIndex& segments_;
  Board& board_;
  uint32_t least_ticket_ = 0;
  uint32_t steps_ = 0;
  uint32_t held_ = 0;  // the steps with a bay
};

}  // namespace pdlq::cuda
