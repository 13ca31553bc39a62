// Float32 tensors that wait for a dynamic scale, partly in registers: see stages/quarters.cuh.
#pragma once

#include "cuda/bodies/patch_steps.cuh"
#include "cuda/bodies/plain_lines.cuh"

namespace pdlq::cuda {

template <Tiling kTiling>
class CompactPatches {
  using Own = Quarters<kTiling>;

 public:
  using Held = Raw<>;

  PDLQ_DEVICE CompactPatches(const Tile& tile, Held& held)
      : tile_(tile), quarters_(tile, held), corner_(corner_of(tile.locate(tile.index))) {}

  PDLQ_DEVICE void load() const {
    const Source<> source(tile_);
    const int row = corner_.rows + Own::line();
    const int col = corner_.cols + Stage::lane_in_line() * kChunk;
#pragma unroll
    for (int down = 0; down <= Own::kLast; down += Own::kApart) {
      if (Own::is_in_registers(down)) {
        quarters_.hold(source.read(Spot::within(tile_.extent(), row + down, col)).raw);
      } else {
        Stage(tile_).fill(Own::staged(down), row + down - Own::staged(down).down, col);
      }
    }
  }

  PDLQ_DEVICE void prepare() const { prepare_patch(tile_); }

  // This thread's share of the patch's.
  [[nodiscard]] PDLQ_DEVICE Statistic measure() const {
    Stage::wait();
    Statistic statistic{};
#pragma unroll
    for (int down = 0; down <= Own::kLast; down += Own::kApart)
      statistic = Merge{}(statistic, cuda::measure(tile_.scheme.recipe, quarters_.kept(down)));
    return statistic;
  }

  PDLQ_DEVICE void cast(Quantizer& quantizer) const { write_quarters(tile_, quantizer, corner_, quarters_); }

 private:
  Tile tile_;
  Own quarters_;
  Extent corner_;
};

}  // namespace pdlq::cuda
