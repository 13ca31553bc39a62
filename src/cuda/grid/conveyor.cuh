// A walk for dynamic scales in which no warp that computes has to wait for a meeting.
//
// A multiprocessor has one CTA, which takes ticket after ticket and holds its last few patches in bays of
// shared memory. In each step it casts the oldest and measures a new one, so a family has some steps in which
// to find its amax. Sixteen workers do that, and eight other warps all that would hold them up.
#pragma once

#include "cuda/bodies/patch_steps.cuh"
#include "cuda/bodies/swatches.cuh"
#include "cuda/grid/dispatcher.cuh"

namespace pdlq::cuda {

template <class Compiled, class Table>
class Conveyor {
  static constexpr Tiling kTiling = Compiled::kTiling;
  static constexpr int kFirstWorker = kTiling.threads / kWarp - Step::kWorkers;
  static_assert(kFirstWorker == Board::kPorters + 4);

 public:
  PDLQ_DEVICE Conveyor(const Table& table, Compiled::Holder& /*holder*/) : table_(table) {
    only_board().open();
  }

  PDLQ_DEVICE void run() const {
    // The first tensor, with a tile for each CTA.
    const Tile any = tile_of<Compiled>(table_.header, {table_.job(0), blockIdx.x, gridDim.x});
    SegmentIndex segments(any);
    if constexpr (Compiled::kVariant.walks_segments()) segments.seek(0);
    const int warp = agreed_warp_index();
    if (warp >= kFirstWorker) return work(any, warp - kFirstWorker);
    if (warp < Board::kPorters) return carry(any);
    if (warp == Board::kPorters) return Dispatcher<Compiled, Table>(table_, segments, only_board()).run();
    if (warp == Board::kPorters + 1) return report();
    if (warp == Board::kPorters + 2) return watch();
    look_ahead();
  }

 private:
  static PDLQ_DEVICE Board& only_board() {
    __shared__ Board board;
    return board;
  }

  PDLQ_DEVICE void work(const Tile& any, int worker) const {
    Board& board = *Place{computed_once(shared_address(&only_board()))}.pointer<Board>();
    typename Compiled::Body swatches(any, worker);
    for (uint32_t number = 0;; ++number) {
      board.ready.await(number);
      Step& step = board.step(number);
      const int bay = step.bay;
      const bool is_last = step.is_last != 0;
      if (bay != Step::kNone) {
        const auto fill = [&] { swatches.fill(step, bay); };
        if (step.cast != Step::kNone && swatches.has_any(board.casts[step.cast].live)) {
          swatches.cast(board.casts[step.cast], bay, board.tray(number), fill);
        } else {
          fill();
        }
        swatches.move_on();
        Stage::wait();
      }
      const Statistic own = swatches.has_any(step.live) ? swatches.measure(step, bay) : Statistic{};
      const Magnitude amax = merge_warp(own).amax;
      if (lane_index() == 0) step.amaxes[worker] = amax;
      board.done.give(number);
      if (is_last) return;
    }
  }

  // The workers have no room for a patch until they need it, so L2 fetches it meanwhile.
  PDLQ_DEVICE void look_ahead() const {
    Board& board = only_board();
    for (uint32_t number = 0;; ++number) {
      board.found.await(number);
      const Step& step = board.step(number);
      if (step.is_last != 0) return;
      if (step.input.rows > 0) prefetch_patch(tile_at<Compiled>(table_, step.where), 0);
      board.cleared.give(number);
    }
  }

  // Calls `visit` with each step once it is done, and a function that clears it.
  template <class Visitor>
  static PDLQ_DEVICE void after_each_step(const Visitor& visit) {
    Board& board = only_board();
    for (uint32_t number = 0;; ++number) {
      __syncwarp();  // lanes that wait must not hold up one that counts
      board.done.await(number);
      const bool is_last = board.step(number).is_last != 0;
      visit(board.step(number), board.tray(number), [&] { board.cleared.give(number); });
      if (is_last) return;
    }
  }

  // Counts the patches in.
  PDLQ_DEVICE void report() const {
    after_each_step([&](const Step& step, Tray& /*tray*/, const auto& clear) PDLQ_INLINE {
      const Magnitude amax =
          canonical(merge_warp(Statistic{step.amaxes[lane_index() % Step::kWorkers]}).amax);
      const bool arrives = step.arrives != 0;
      const Whereabouts where = step.where;
      clear();
      if (!arrives || lane_index() != 0) return;
      const Tile tile = tile_at<Compiled>(table_, where);
      raise_amax(tile.job.whole.amax, tile.segment, amax);
      Counters(tile.job, tile.segment.index).arrive(Counters::kArrivals, amax);
    });
  }

  // Waits for the amax of each patch that is held, and works out its scales.
  PDLQ_DEVICE void watch() const {
    constexpr unsigned kNapNanoseconds = 300;
    Board& board = only_board();
    uint32_t family = UINT32_MAX;
    Magnitude amax = 0;
    if constexpr (kTiling.encodes_pairs) {
      Factors::prepare();
      Stage::wait();
    }
    for (uint32_t number = 0;; ++number) {
      board.posted.await(number);
      Cast& cast = board.casts[number % Board::kCasts];
      if (cast.family.count == 0) return;
      const Tile tile = tile_at<Compiled>(table_, cast.where);
      if (std::exchange(family, cast.family.first) != cast.family.first)
        amax = Counters(tile.job, tile.segment.index).await(cast.family.count, kNapNanoseconds);
      Quantizer(tile, Statistic{amax}).block_scales().post(cast.scales);
      board.scaled.give(number);
    }
  }

  // The porters write all but the plain codes.
  PDLQ_DEVICE void carry(const Tile& any) const {
    if (Compiled::kVariant.walks_segments()) store_padded_sizes(any);
    after_each_step([&](const Step& step, Tray& tray, const auto& clear) PDLQ_INLINE {
      if (step.cast == Step::kNone) return clear();
      const Cast& cast = only_board().casts[step.cast];
      const Tile tile = tile_at<Compiled>(table_, cast.where);
      const Recipe& recipe = tile.scheme.recipe;
      const OutputMap map = map_of(tile, true);
      const ParkedRows rows(Board::kPorters * kWarp, kPatch / 2, Tray::kPitch,
                            shared_address(tray.codes.data()));
      rows.write(map.codes_at(recipe, cast.corner.cols, cast.corner.rows), map.codes_stride,
                 {cast.live.cols, code_bytes(recipe.element, min(cast.live.rows, kPatch))});
      write_scales(tile, cast.corner, tray.scales);
      const Scale global = BlockScales(cast.scales).global();
      clear();
      prepare_patch(tile);
      if (tile.index == 0 && thread_index() == 0)
        store_whole_scale(tile.scheme, tile.job, tile.segment, global);
    });
  }

  const Table& table_;
};

}  // namespace pdlq::cuda
