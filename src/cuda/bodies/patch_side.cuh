// Quantizes a staged patch along its rows, or along its columns for the transpose. Rows and columns here are
// the output's.
//
// A warp takes its 16 rows in two rounds of two chunks for each lane. Those are the halves of a
// row, or in some recipes with a transpose the same half of two rows, so that a short patch skips a round.
#pragma once

#include "cuda/stages/realigner.cuh"
#include "cuda/stages/scale_stage.cuh"
#include "cuda/stages/squares.cuh"
#include "cuda/stages/transform.cuh"
#include "cuda/stages/wide_columns.cuh"

namespace pdlq::cuda {

// How a warp's lanes lie over its rows of one side. With kWidens it reads the transpose as WideColumns.
template <Tiling kTiling, bool kTransposed, bool kWidens = false>
class SideLanes {
 public:
  static constexpr int kWarpRows = kPatch / (kTiling.threads / kWarp);
  static constexpr int kHalf = kPatch / 2;
  static constexpr int kLanes = kHalf / kChunk;  // of a row
  static constexpr int kRows = kWarp / kLanes;   // at once
  static constexpr int kOwnRows = kWarpRows / kRows;

  PDLQ_DEVICE explicit SideLanes(const Stage& stage) : stage_(stage) {}

  static PDLQ_DEVICE int own_row() { return lane_index() / kLanes; }
  static PDLQ_DEVICE int own_chunk(int half) { return half * kLanes + lane_index() % kLanes; }

  // From a lane's first chunk to number `i`, if the first halves of all its rows come first.
  static PDLQ_DEVICE Extent to_chunk(uint32_t i) {
    return {static_cast<int>(i % kOwnRows) * kRows, static_cast<int>(i / kOwnRows) * kHalf};
  }

  [[nodiscard]] PDLQ_DEVICE Place first_place() const {
    const int first = warp_index() * kWarpRows;
    if constexpr (kWidens) return WideColumns(stage_).place_of(first);
    return kTransposed ? stage_.place_of_columns(first)
                       : stage_.place_of_chunk(first + own_row(), own_chunk(0));
  }

  [[nodiscard]] PDLQ_DEVICE Place moved(Place place, Extent by) const {
    if constexpr (kWidens) return WideColumns(stage_).moved(place, by.cols, by.rows);
    return kTransposed ? stage_.moved(place, by.cols, by.rows) : stage_.moved(place, by.rows, by.cols);
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<> read(Place place) const {
    if constexpr (kWidens) return WideColumns::read(place);
    return kTransposed ? stage_.column_chunk(place) : stage_.chunk(place);
  }

 private:
  Stage stage_;
};

// Writes the codes of a lane's chunks of the transpose, whose rows may start anywhere. The whole CTA must
// call it.
template <Tiling kTiling>
PDLQ_DEVICE void write_ragged(const Recipe& recipe, const OutputMap& map, Extent corner, int live_cols,
                              const std::array<uint4, kTiling.chunks>& codes) {
  using Lanes = SideLanes<kTiling, true>;
  const int row = warp_index() * Lanes::kWarpRows + Lanes::own_row();
  const int chunk_bytes = code_bytes(recipe.element, kChunk);
  uint8_t* first = map.codes_at(recipe, corner.rows, corner.cols);
  const Extent live = {map.extent.rows - corner.rows, code_bytes(recipe.element, live_cols)};
  const auto odd = misalignment(first, kVectorBytes) | static_cast<uint32_t>(map.codes_stride) | live.cols;
  if (!kTiling.is_rolled && (odd & (chunk_bytes - 1)) == 0) {
    // The lanes whose first chunks are in a sector with second ones store those second.
    const int byte = Lanes::own_chunk(0) * chunk_bytes;
    const int half_bytes = Lanes::kLanes * chunk_bytes;
    uint8_t* start = first + row * map.codes_stride;
    const bool is_late = byte + static_cast<int>(misalignment(start, kSector)) >= half_bytes;
    std::array<uint8_t*, 2> to;
    std::array<int, 2> rows;
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      const int across = byte + ((turn != 0) != is_late ? half_bytes : 0);
      to[turn] = start + across;
      rows[turn] = across < live.cols ? live.rows - row : 0;
    }
    Realigner::pass();
#pragma unroll
    for (int i = 0; i < kTiling.chunks; ++i) {
      const int turn = i % 2;
      const int own = i / 2 + turn * Lanes::kOwnRows;
      const uint4 words = is_late ? codes[own ^ Lanes::kOwnRows] : codes[own];
      compute_now(to[turn]);
      if (Lanes::to_chunk(own).rows < rows[turn])
        chunk_bytes == kVectorBytes ? store(to[turn], words) : store(to[turn], uint2{words.x, words.y});
      to[turn] += Lanes::kRows * map.codes_stride;
    }
    return;
  }
  const Realigner realigner(kTiling.threads, code_bytes(recipe.element, kPatch));
#pragma unroll
  for (int i = 0; i < kTiling.chunks; ++i)
    realigner.park(row + Lanes::to_chunk(i).rows, Lanes::own_chunk(i / Lanes::kOwnRows), codes[i]);
  realigner.flush(first, map.codes_stride, live);
}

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

  // The whole CTA must call it. The transpose may overwrite the stage, in which the patch starts at
  // `first_line`, a multiple of kHalf.
  PDLQ_DEVICE void write(int first_line = 0) const {
    if (kTransposed) __syncthreads();
    const Scale of_patch = Squares::scale_of_patch(recipe_, quantizer_);
    const int warp = agreed_warp_index();
    const int first = top_ + warp * kWarpRows;
    const Spot own =
        Spot::within(map_.extent, first + Lanes::own_row(), left_ + Lanes::own_chunk(0) * kChunk);
    Target cursor = aim(tile_, map_, own);
    Place place = Stage(tile_).moved(lanes_.first_place(), first_line, 0);
    ScaleStage scales(recipe_, kTransposed,
                      {warp * kWarpRows + Lanes::own_row(), Lanes::own_chunk(0) * kChunk});
    Held held;
#pragma unroll 1
    for (int round = 0; round < 2; ++round) {
      compute_now(cursor.codes);  // or else they take the registers of all that they come from
      compute_now(cursor.scale);
      if (!kTiling.is_rolled) place = place.pinned();
      held[0] = held[2];
      held[1] = held[3];
      const Extent at = {round * to_next().rows, round * to_next().cols & kHalf};
      if (at.rows < map_.extent.rows - first && at.cols < live_cols_)
        write_round({for_spot_beside(recipe_, map_, cursor, at), place, scales, warp, round}, of_patch, held);
      Leap::of(recipe_, map_, to_next()).move(cursor);
      place = lanes_.moved(place, to_next());
      scales.move(to_next());
    }
    if constexpr (kTransposed) realigns_ ? realign(held) : Realigner::pass();
  }

 private:
  using Lanes = SideLanes<kTiling, kTransposed>;
  static constexpr int kWarpRows = Lanes::kWarpRows;
  static constexpr int kHalf = Lanes::kHalf;
  static_assert(Lanes::kOwnRows == 2, "two rounds take two chunks each");

  // The codes of all of a lane's chunks, for the realigner. They shift down, since an index would need
  // memory.
  using Held = std::array<uint4, kTiling.chunks>;

  struct Round {
    Target target;  // of its first chunk
    Place place;
    ScaleStage scales;
    int warp;
    int number;
  };

  [[nodiscard]] PDLQ_DEVICE bool is_one_block() const { return recipe_.block == Shifts{0, kPatchShift}; }
  // A rolled variant does not know its block. Reading a chunk only when it is due saves registers.
  [[nodiscard]] PDLQ_DEVICE bool reads_both() const { return is_one_block() || kTiling.is_rolled; }
  // A variant with noise serves calls with and without the transpose, and must not have to ask.
  [[nodiscard]] PDLQ_DEVICE bool pairs_halves() const {
    return reads_both() || (recipe_.stochastic == 0 && !recipe_.writes_transposed());
  }
  static PDLQ_DEVICE Extent step(bool across) { return across ? Extent{0, kHalf} : Extent{Lanes::kRows, 0}; }
  [[nodiscard]] PDLQ_DEVICE Extent to_second() const { return step(pairs_halves()); }
  [[nodiscard]] PDLQ_DEVICE Extent to_next() const { return step(!pairs_halves()); }

  [[nodiscard]] PDLQ_DEVICE Chunk<> read(Place place) const {
    const Chunk<> chunk = lanes_.read(place);
    return unit::kHadamard && kTransposed && recipe_.hadamard != 0 ? transform(chunk) : chunk;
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
      held[2] = held[3];
      if (i != 0 && pairs_halves() && live_cols_ <= kHalf) continue;
      if (!reads_both()) chunks[0] = read(i == 0 ? round.place : second);
      if (unit::kSquareBlocks && recipe_.block.row_shift == kChunkShift) {
        scale = scale_of_square(round.warp, Lanes::own_chunk(pairs_halves() ? i : round.number));
      } else if (!is_one_block() && !recipe_.has_square_blocks()) {
        scale = quantizer_.scale_of_lanes(chunks[0]);
      }
      const Extent by = {i * to_second().rows, i * to_second().cols};
      Target target = aim_beside(recipe_, map_, round.target, by);
      const bool stages_scale = kTiling.stages_scales && target.opens_block;
      if (kTiling.stages_scales) target.opens_block = false;
      const Scale used = quantizer_.encode(target, chunks[0], scale, [&](const auto& words) {
        held[3] = as_vector(words);
        put(target, words);
      });
      if (stages_scale) round.scales.put(by, used);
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
    write_ragged<kTiling>(recipe_, map_, {top_, left_}, live_cols_,
                          pairs_halves() ? Held{held[0], held[2], held[1], held[3]} : held);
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
