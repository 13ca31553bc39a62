// Quantizes a staged patch along its rows, or along its columns for the transpose. Rows and columns here are
// the output's.
//
// A warp takes its rows 16 at a time, in two rounds of two chunks for each lane. Those are the halves of a
// row, or in some recipes with a transpose the same half of two rows, so that a short patch skips a round.
#pragma once

#include "cuda/stages/realigner.cuh"
#include "cuda/stages/squares.cuh"
#include "cuda/stages/transform.cuh"

namespace pdlq::cuda {

// How a warp's lanes lie over its rows of one side.
template <Tiling kTiling, bool kTransposed>
class SideLanes {
 public:
  static constexpr int kWarpRows = kPatch / (kTiling.threads / kWarp);
  static constexpr int kHalf = kPatch / 2;
  static constexpr int kLanes = kHalf / kChunk;  // of a row
  static constexpr int kRows = kWarp / kLanes;   // at once

  PDLQ_DEVICE explicit SideLanes(const Stage& stage) : stage_(stage) {}

  static PDLQ_DEVICE int own_row() { return lane_index() / kLanes; }
  static PDLQ_DEVICE int own_chunk(int half) { return half * kLanes + lane_index() % kLanes; }

  [[nodiscard]] PDLQ_DEVICE Place first_place() const {
    const int first = warp_index() * kWarpRows;
    return kTransposed ? stage_.place_of_columns(first)
                       : stage_.place_of_chunk(first + own_row(), own_chunk(0));
  }

  [[nodiscard]] PDLQ_DEVICE Place moved(Place place, Extent by) const {
    return kTransposed ? stage_.moved(place, by.cols, by.rows) : stage_.moved(place, by.rows, by.cols);
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<> read(Place place) const {
    return kTransposed ? stage_.column_chunk(place) : stage_.chunk(place);
  }

 private:
  Stage stage_;
};

template <Tiling kTiling, bool kTransposed>
class PatchSide {
 public:
  // `corner` is the patch's first row and column in the input.
  PDLQ_DEVICE PatchSide(const Tile& tile, Quantizer& quantizer, Extent corner)
      : tile_(tile),
        recipe_(tile.scheme.recipe),
        quantizer_(quantizer),
        lanes_(Stage(tile)),
        map_(map_of(tile, kTransposed)),
        top_(kTransposed ? corner.cols : corner.rows),
        left_(kTransposed ? corner.rows : corner.cols),
        live_cols_(__vimin_s32_relu(map_.extent.cols - left_, kPatch)),
        realigns_(kTransposed && Realigner::is_needed(map_, live_cols_)) {}

  // The whole CTA must call it. The transpose may overwrite the stage.
  PDLQ_DEVICE void write() const {
    if (kTransposed) __syncthreads();
    const Scale of_patch = Squares::scale_of_patch(recipe_, quantizer_);
    const int warp = agreed_warp_index();
    const int first = top_ + warp * kWarpRows;
    const Spot own =
        Spot::within(map_.extent, first + Lanes::own_row(), left_ + Lanes::own_chunk(0) * kChunk);
    Target cursor = aim(tile_, map_, own);
    Place band = lanes_.first_place();
    if (!kTiling.is_rolled) forget(band.address);  // or else each round would work it out again
    Held held;
#pragma unroll 1
    for (int down = 0; down < kWarpRows; down += kBand.rows) {
      Place place = band;
#pragma unroll 1
      for (int round = 0; round < 2; ++round) {
        compute_now(cursor.codes);  // or else they take the registers of all that they come from
        compute_now(cursor.scale);
#pragma unroll
        for (int i = 2; i < kTiling.chunks; ++i) held[i - 2] = held[i];
        const Extent at = {down + round * to_next().rows, round * to_next().cols & kHalf};
        if (at.rows < map_.extent.rows - first && at.cols < live_cols_)
          write_round({for_spot_beside(recipe_, map_, cursor, at), place, warp, round}, of_patch, held);
        leap(to_next()).move(cursor);
        place = lanes_.moved(place, to_next());
      }
      leap(to_next()).move(cursor, -2);
      leap(kBand).move(cursor);
      band = lanes_.moved(band, kBand);
    }
    if constexpr (kTransposed) realigns_ ? realign(held) : Realigner::pass();
  }

 private:
  using Lanes = SideLanes<kTiling, kTransposed>;
  static constexpr int kWarpRows = Lanes::kWarpRows;
  static constexpr int kHalf = Lanes::kHalf;
  static constexpr Extent kBand = {2 * Lanes::kRows, 0};

  // The codes of all of a lane's chunks, for the realigner. They shift down, since an index would need
  // memory.
  using Held = std::array<uint4, kTiling.chunks>;

  struct Round {
    Target target;  // of its first chunk
    Place place;
    int warp;
    int number;
  };

  [[nodiscard]] PDLQ_DEVICE bool is_one_block() const { return recipe_.block == Shifts{0, kPatchShift}; }
  // A rolled variant does not know its block. Reading a chunk only when it is due saves registers.
  [[nodiscard]] PDLQ_DEVICE bool reads_both() const { return is_one_block() || kTiling.is_rolled; }
  [[nodiscard]] PDLQ_DEVICE bool pairs_halves() const { return reads_both() || !recipe_.writes_transposed(); }
  static PDLQ_DEVICE Extent step(bool across) { return across ? Extent{0, kHalf} : Extent{Lanes::kRows, 0}; }
  [[nodiscard]] PDLQ_DEVICE Extent to_second() const { return step(pairs_halves()); }
  [[nodiscard]] PDLQ_DEVICE Extent to_next() const { return step(!pairs_halves()); }
  [[nodiscard]] PDLQ_DEVICE Leap leap(Extent by) const { return Leap::of(recipe_, map_, by); }

  [[nodiscard]] PDLQ_DEVICE Chunk<> read(Place place) const {
    const Chunk<> chunk = lanes_.read(place);
    if (unit::kHadamard && kTransposed && recipe_.hadamard != 0)
      return finish_transform(start_transform(chunk));
    return chunk;
  }

  PDLQ_DEVICE void write_round(const Round& round, Scale scale, Held& held) const {
    const Place second = lanes_.moved(round.place, to_second());
    std::array<Chunk<>, 2> chunks;
    if (reads_both()) chunks = {read(round.place), read(second)};
    if (is_one_block()) {
      const Statistic both = Merge{}(quantizer_.measure(chunks[0]), quantizer_.measure(chunks[1]));
      scale = quantizer_.scale_for(reduce_lanes(both, log2_of(Lanes::kLanes), Merge{}));
    }
#pragma unroll kTiling.batch
    for (int i = 0; i < 2; ++i, chunks[0] = chunks[1]) {
      held[kTiling.chunks - 2] = held.back();
      if (i != 0 && pairs_halves() && live_cols_ <= kHalf) continue;
      if (!reads_both()) chunks[0] = read(i == 0 ? round.place : second);
      if (unit::kSquareBlocks && recipe_.block.row_shift == kChunkShift) {
        scale = scale_of_square(round.warp, Lanes::own_chunk(pairs_halves() ? i : round.number));
      } else if (!is_one_block() && !recipe_.has_square_blocks()) {
        scale = quantizer_.scale_of_lanes(chunks[0]);
      }
      const Target target =
          aim_beside(recipe_, map_, round.target, {i * to_second().rows, i * to_second().cols});
      quantizer_.encode(target, chunks[0], scale, [&](const auto& words) {
        held.back() = as_vector(words);
        put(target, words);
      });
    }
  }

  [[nodiscard]] PDLQ_DEVICE Scale scale_of_square(int row, int col) const {
    return Squares::scale_at(quantizer_, kTransposed ? col : row, kTransposed ? row : col);
  }

  PDLQ_DEVICE void put(const Target& target, const auto& words) const {
    if constexpr (!kTransposed) {
      quantizer_.store(map_, target, words);
    } else if (target.exists && !realigns_) {
      store_words(target.codes, words);
    }
  }

  PDLQ_DEVICE void realign(const Held& held) const {
    const Realigner realigner(kTiling.threads, code_bytes(recipe_.element, kPatch));
#pragma unroll
    for (int i = 0; i < kTiling.chunks; ++i) {
      const int round = i / 2 % 2;
      const int down = i / 4 * kBand.rows + (pairs_halves() ? round : i % 2) * Lanes::kRows;
      realigner.park(warp_index() * kWarpRows + down + Lanes::own_row(),
                     Lanes::own_chunk(pairs_halves() ? i % 2 : round), held[i]);
    }
    realigner.flush(map_.codes_at(recipe_, top_, left_), map_.codes_stride,
                    {map_.extent.rows - top_, code_bytes(recipe_.element, live_cols_)});
  }

  const Tile& tile_;
  const Recipe& recipe_;
  Quantizer& quantizer_;
  Lanes lanes_;
  OutputMap map_;
  int top_;
  int left_;
  int live_cols_;
  bool realigns_;
};

}  // namespace pdlq::cuda
