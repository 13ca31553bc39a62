// Patches after SwiGLU or its backward step, whose operands come through a Feed.
//
// Under a scale that is known, each line's plain codes go out while the next line loads, so only the
// transpose is left when the last has come.
#pragma once

#include "cuda/bodies/measured_side.cuh"
#include "cuda/bodies/patch_steps.cuh"
#include "cuda/bodies/plain_lines.cuh"
#include "cuda/stages/feed.cuh"

namespace pdlq::cuda {

template <Pass kPass, Tiling kTiling>
class FedPatches {
  using Own = Quarters<kTiling>;
  // A compact stage is filled from its end, so that the third quarter's operands can borrow the first's
  // lines.
  static constexpr int kFirst = kTiling.is_compact ? Own::kLast : 0;
  static constexpr int kStep = kTiling.is_compact ? -Own::kApart : Own::kApart;

 public:
  using Held = Raw<>;

  PDLQ_DEVICE FedPatches(const Tile& tile, Held& held)
      : tile_(tile),
        recipe_(tile.scheme.recipe),
        quarters_(tile, held),
        feed_(tile),
        corner_(corner_of(locate_patch(tile))) {}

  PDLQ_DEVICE void load() {
    const Spot first = {corner_.rows + Own::line() + kFirst, corner_.cols + Stage::lane_in_line() * kChunk};
    feed_.start(tile_, first, landing(kFirst));
  }

  PDLQ_DEVICE void prepare() const { prepare_patch(tile_); }

  // This thread's share of the patch's.
  PDLQ_DEVICE Statistic measure() {
    Statistic statistic{};
    if (kTiling.is_compact) quarters_.hold({});
    for_each_quarter([&](int down, bool has_values) PDLQ_INLINE {
      Statistic own{};
      if (has_values) {
        const Chunk<> chunk = feed_.take();
        own = cuda::measure(recipe_, chunk);
        statistic = Merge{}(statistic, own);
        Own::is_in_registers(down) ? quarters_.hold(chunk.raw) : feed_.put(chunk.raw);
      }
      if (kTiling.measures_ahead) amaxes_.plain.shift_in(own);
    });
    return statistic;
  }

  // After `measure` and a barrier.
  PDLQ_DEVICE void anticipate() {
    if constexpr (kTiling.measures_ahead) measure_chunks<kTiling, true>(tile_, amaxes_.transposed);
  }

  PDLQ_DEVICE void cast(Quantizer& quantizer) {
    if constexpr (kTiling.measures_ahead) {
      write_measured<kTiling, false>(tile_, quantizer, corner_, amaxes_.plain);
      write_measured<kTiling, true>(tile_, quantizer, corner_, amaxes_.transposed);
    } else {
      if constexpr (kPass == Pass::kCast) {
        write_as_fed(quantizer);
      } else {
        write_quarters(tile_, quantizer, corner_, quarters_);
      }
      if (unit::kTallBlocks && mirrors()) {
        Mirror(tile_).write(map_of(tile_, true), corner_.cols, corner_.rows);
      } else if (unit::kTransposes && recipe_.writes_transposed()) {
        PatchSide<kTiling, true>(tile_, quantizer, corner_).write();
      }
    }
    if constexpr (kTiling.stages_scales) flush_scales(tile_, corner_);
  }

 private:
  // Where a quarter's operands go.
  static PDLQ_DEVICE Line landing(int down) { return Own::staged(Own::is_in_registers(down) ? 0 : down); }

  [[nodiscard]] PDLQ_DEVICE bool mirrors() const { return Mirror::serves(recipe_); }

  // Calls `visit` once a quarter has come and the next is on its way. One without values is zeros.
  template <class Visitor>
  PDLQ_DEVICE void for_each_quarter(const Visitor& visit) {
    constexpr int kFinal = Own::kLast - kFirst;
#pragma unroll 1
    for (int down = kFirst; down != kFinal + kStep; down += kStep) {
      const bool has_values = feed_.has_values();
      const int further = landing(down + kStep).down - landing(down).down;
      feed_.look_ahead(down != kFinal, further);
      visit(down, has_values);
      feed_.move_on(further);
    }
  }

  PDLQ_DEVICE void write_as_fed(Quantizer& quantizer) {
    static_assert(kFirst == 0, "lines move only down");
    const PlainLines<kTiling> lines(tile_, quantizer, corner_, Own::top(agreed_warp_index()));
    auto at = lines.first();
    for_each_quarter([&](int /*down*/, bool has_values) PDLQ_INLINE {
      if (!lines.reach(at)) return;
      const bool is_padding = recipe_.pad_shift != 0 && !has_values;
      const Chunk<> chunk = is_padding ? feed_.zeros() : feed_.take();
      if (!mirrors()) feed_.put(chunk.raw);
      lines.write(at, chunk, quantizer.scale_of_lanes(chunk));
      at = lines.pinned(lines.below(at, kStep));
    });
  }

  Tile tile_;
  Recipe recipe_;
  Own quarters_;
  Feed<kStep> feed_;
  Extent corner_;
  PatchAmaxes<kTiling.chunks> amaxes_;
};

}  // namespace pdlq::cuda
