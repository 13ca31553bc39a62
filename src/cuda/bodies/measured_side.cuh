// Quantizes one side of a staged patch whose blocks are single chunks, and whose amaxes are already known.
//
// Few warps of a multiprocessor compute while the others wait for a dynamic scale, so each must run without a
// pause. It therefore finds four scales at once, and then encodes their chunks with no branch.
#pragma once

#include "cuda/bodies/patch_side.cuh"

namespace pdlq::cuda {

// The chunks of which a lane finds the scales at once.
inline constexpr int kBandChunks = 4;

// A queue of the amaxes of a lane's chunks. Four words hold them, since eight are all bfloat16.
template <int kChunks>
class ChunkAmaxes {
 public:
  // In order, in a loop that is unrolled.
  PDLQ_DEVICE void set(int number, Statistic statistic) {
    if (kArePaired && number % 2 != 0) {
      words_.w = __byte_perm(words_.w, statistic.amax, 0x7632);
    } else {
      words_ = {words_.y, words_.z, words_.w, statistic.amax};
    }
  }

  // The same in any loop.
  PDLQ_DEVICE void shift_in(Statistic statistic) {
    const auto next = [](uint32_t own, uint32_t later) {
      return kArePaired ? __byte_perm(own, later, 0x5432) : later;
    };
    words_ = {next(words_.x, words_.y), next(words_.y, words_.z), next(words_.z, words_.w),
              kArePaired ? __byte_perm(words_.w, statistic.amax, 0x7632) : statistic.amax};
  }

  // In place of the second half of those calls.
  PDLQ_DEVICE void skip_half() { words_ = {words_.z, words_.w, 0, 0}; }

  PDLQ_DEVICE std::array<Magnitude, kBandChunks> pop_band() {
    const uint4 all = words_;
    if (!kArePaired) return {all.x, all.y, all.z, all.w};
    skip_half();
    return {all.x << 16, all.x & 0xFFFF0000U, all.y << 16, all.y & 0xFFFF0000U};
  }

 private:
  static constexpr bool kArePaired = kChunks > kBandChunks;

  uint4 words_{};
};

template <int kChunks>
struct PatchAmaxes {
  ChunkAmaxes<kChunks> plain;
  ChunkAmaxes<kChunks> transposed;
};

// A lane's plain chunks are those that it has loaded. Of the transpose it takes the upper half first, so that
// a short patch can skip the other.
template <Tiling kTiling, bool kTransposed, bool kWidens = false>
class BandLanes {
 public:
  static constexpr int kWarpRows = SideLanes<kTiling, true>::kWarpRows;

  PDLQ_DEVICE explicit BandLanes(const Stage& stage) : stage_(stage), lanes_(stage) {}

  // Of the lane's first chunk, in its warp's rows.
  static PDLQ_DEVICE Extent own() {
    constexpr int kLanes = kTransposed ? Lanes::kLanes : kChunksPerLine;
    return {lane_index() / kLanes, lane_index() % kLanes * kChunk};
  }

  // From there to chunk number `i`.
  static PDLQ_DEVICE Extent to_chunk(int i) {
    return kTransposed ? Lanes::to_chunk(i) : Extent{i * (kWarp / kChunksPerLine), 0};
  }

  [[nodiscard]] PDLQ_DEVICE Place first_place() const {
    return kTransposed ? lanes_.first_place()
                       : stage_.place_of_chunk(warp_index() * kWarpRows + own().rows, Stage::lane_in_line());
  }

  [[nodiscard]] PDLQ_DEVICE Place moved(Place place, int chunks) const {
    return lanes_.moved(place, to_chunk(chunks));
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<> read(Place place) const { return lanes_.read(place); }

 private:
  using Lanes = SideLanes<kTiling, kTransposed, kWidens>;

  Stage stage_;
  Lanes lanes_;
};

// Finds the amax of each of this lane's chunks of a side, and gives theirs.
template <Tiling kTiling, bool kTransposed>
PDLQ_DEVICE Statistic measure_chunks(const Tile& tile, ChunkAmaxes<kTiling.chunks>& each) {
  const BandLanes<kTiling, kTransposed> lanes(Stage{tile});
  Place first = lanes.first_place();
  forget_if_untuned(first.base);
  Statistic statistic{};
#pragma unroll
  for (int i = 0; i < kTiling.chunks; ++i) {
    const Statistic own = measure(tile.scheme.recipe, lanes.read(lanes.moved(first, i)));
    each.set(i, own);
    statistic = Merge{}(statistic, own);
  }
  return statistic;
}

template <Tiling kTiling, bool kTransposed>
class MeasuredSide {
 public:
  // `corner` is the patch's first row and column in the input.
  PDLQ_DEVICE MeasuredSide(const Tile& tile, Quantizer& quantizer, Extent corner)
      : recipe_(tile.scheme.recipe),
        quantizer_(quantizer),
        usual_(quantizer.block_scales()),
        lanes_(Stage(tile)),
        map_(map_of(tile, kTransposed)),
        corner_(kTransposed ? Extent{corner.cols, corner.rows} : corner),
        live_cols_(__vimin_s32_relu(map_.extent.cols - corner_.cols, kPatch)) {}

  // The whole CTA must call it. The transpose may overwrite the stage.
  PDLQ_DEVICE void write(ChunkAmaxes<kTiling.chunks> amaxes) const {
    const int first = agreed_warp_index() * Lanes::kWarpRows;
    const Extent own = {first + Lanes::own().rows, Lanes::own().cols};
    const Spot spot = {corner_.rows + own.rows, corner_.cols + own.cols};
    Cursor cursor = {spot, lanes_.first_place(), map_.codes_at(recipe_, spot.row, spot.col)};
    ScaleStage scales(recipe_, kTransposed, own);
    Held held;
#pragma unroll 1
    for (int done = 0; done < kTiling.chunks; done += kBandChunks) {
#pragma unroll
      for (int i = kBandChunks; i < kTiling.chunks; ++i) held[i - kBandChunks] = held[i];
      cursor.place = cursor.place.pinned();
      if (kMayHold && kTiling.casts_early) forget(cursor.spot.row);  // or else its addresses would spill
      const Extent at = Lanes::to_chunk(done);
      // After a band that is skipped all are, so its amaxes may stay in the queue.
      if (first + at.rows < map_.extent.rows - corner_.rows && at.cols < live_cols_)
        write_band(cursor, amaxes.pop_band(), scales, held);
      cursor = moved(cursor, kBandChunks);
      scales.move(Lanes::to_chunk(kBandChunks));
    }
    if (holds()) write_ragged<kTiling>(recipe_, map_, corner_, live_cols_, held);
  }

 private:
  using Lanes = BandLanes<kTiling, kTransposed, kTransposed && kTiling.widens_columns>;
  using Codes = Words<2>;  // of a chunk
  static constexpr bool kMayHold = kTransposed && kTiling.holds != Holds::kNever;
  // The transpose's codes, of all of a lane's chunks. They shift down, since an index would need memory.
  using Held = std::array<uint4, kTiling.chunks>;
  static constexpr int kEarlier = kTiling.chunks - kBandChunks;  // than this band's
  static constexpr bool kSpansHalves = kTransposed && kEarlier == 0;

  // At one of the lane's chunks.
  struct Cursor {
    Spot spot;
    Place place;
    uint8_t* codes;  // unless they may be held
  };

  [[nodiscard]] PDLQ_DEVICE Cursor moved(const Cursor& from, int chunks) const {
    const Extent by = Lanes::to_chunk(chunks);
    return {{from.spot.row + by.rows, from.spot.col + by.cols},
            lanes_.moved(from.place, chunks),
            from.codes + by.rows * map_.codes_stride + code_bytes(Element::kE2m1, by.cols)};
  }

  [[nodiscard]] PDLQ_DEVICE bool holds() const {
    return kMayHold && (kTiling.holds == Holds::kAlways || Realigner::is_needed(map_, live_cols_));
  }

  // Whether any chunk's codes are not two whole words on their boundary.
  [[nodiscard]] PDLQ_DEVICE bool stores_bytes() const {
    const auto odd = misalignment(map_.codes, sizeof(Codes)) | static_cast<uint32_t>(map_.codes_stride);
    return kTransposed && !kMayHold && (odd % sizeof(Codes) != 0 || live_cols_ % kChunk != 0);
  }

  PDLQ_DEVICE void store(const Cursor& at, const auto& words, bool by_bytes) const {
    if (at.spot.row >= map_.extent.rows || at.spot.col >= map_.extent.cols) return;
    // Codes that may be held leave no registers to keep an address in.
    if (kMayHold) return store_words(map_.codes_at(recipe_, at.spot.row, at.spot.col), words);
    if (!by_bytes) return store_words(at.codes, words);
    store_bytes(at.codes, words, code_bytes(Element::kE2m1, map_.extent.cols - at.spot.col));
  }

  // Calls `visit` with each chunk of a band, as the stage has it, and a function that takes its codes.
  template <int kBatch, class Visitor>
  PDLQ_DEVICE void for_each_chunk(const Cursor& band, Held& held, bool by_bytes, const Visitor& visit) const {
    Cursor next = band;
#pragma unroll 1
    for (int first = 0; first < kBandChunks; first += kBatch) {
      if (kBatch < kBandChunks) forget(first);  // or else nvcc would peel a copy off the loop
      if (!kMayHold) compute_now(next.codes);
      // One step follows from the last only down a band's rows, and in the stage only down its lines.
      const Cursor afresh = moved(band, first & (kBandChunks - kBatch));
      Cursor batch = kSpansHalves ? afresh : next;
      if (kTransposed) batch.place = afresh.place;
      next = moved(next, kBatch);
#pragma unroll
      for (int i = kEarlier + kBatch; i < kTiling.chunks; ++i) held[i - kBatch] = held[i];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (kSpansHalves && first + i >= kBandChunks / 2 && live_cols_ <= kPatch / 2) break;
        const Cursor own = moved(batch, i);
        const Target target = {.spot = own.spot, .is_transposed = kTransposed};
        visit(first + i, target, lanes_.read(own.place), [&](const auto& words) {
          held[kTiling.chunks - kBatch + i] = as_vector(words);
          if (!holds()) store(own, words, by_bytes);
        });
      }
    }
  }

  PDLQ_DEVICE void write_band(const Cursor& band, const std::array<Magnitude, kBandChunks>& amaxes,
                              const ScaleStage& scales, Held& held) const {
    std::array<float, kBandChunks> multipliers;
#pragma unroll
    for (int i = 0; i < kBandChunks; ++i) {
      const Scale scale = usual_.of(amaxes[i]);
      scales.put(Lanes::to_chunk(i), scale);
      multipliers[i] = scale.multiplier;
    }
    if (__any_sync(kAllLanes, !usual_.serve(amaxes) || stores_bytes())) [[unlikely]]
      return write_any_band(band, scales, held);
    for_each_chunk<kTiling.batch>(
        band, held, false,
        [&](int /*i*/, const Target& target, const Chunk<>& staged, const auto& put) PDLQ_INLINE {
          if constexpr (kTiling.encodes_pairs) {
            put(Fp4PairEncoder(to_bits(multipliers[0]))
                    .encode((transforms() ? transform_of_finite(staged.values()) : staged).raw));
          } else {
            quantizer_.encode_tame(target,
                                   transforms() ? rounded_transform(staged.values()) : staged.values(),
                                   {.multiplier = multipliers[0]}, put);
          }
          multipliers = {multipliers[1], multipliers[2], multipliers[3], multipliers[3]};
        });
  }

  PDLQ_DEVICE void write_any_band(const Cursor& band, const ScaleStage& scales, Held& held) const {
    for_each_chunk<1>(band, held, stores_bytes(),
                      [&](int i, const Target& target, const Chunk<>& staged, const auto& put) PDLQ_INLINE {
                        const Chunk<> chunk = transforms() ? transform(staged) : staged;
                        scales.put(Lanes::to_chunk(i),
                                   quantizer_.encode(target, chunk, quantizer_.scale_of_lanes(chunk), put));
                      });
  }

  [[nodiscard]] PDLQ_DEVICE bool transforms() const {
    return unit::kHadamard && kTransposed && recipe_.hadamard != 0;
  }

  const Recipe& recipe_;
  Quantizer& quantizer_;
  BlockScales usual_;
  Lanes lanes_;
  OutputMap map_;
  Extent corner_;
  int live_cols_;
};

// If the recipe has that side. The whole CTA must call it.
template <Tiling kTiling, bool kTransposed>
PDLQ_DEVICE void write_measured(const Tile& tile, Quantizer& quantizer, Extent corner,
                                const ChunkAmaxes<kTiling.chunks>& amaxes) {
  const Recipe& recipe = tile.scheme.recipe;
  if (kTransposed ? unit::kTransposes && recipe.writes_transposed() : recipe.writes_plain())
    MeasuredSide<kTiling, kTransposed>(tile, quantizer, corner).write(amaxes);
}

}  // namespace pdlq::cuda
