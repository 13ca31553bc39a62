// RMSNorm under square blocks: the norms of 128 whole rows first, then their patches one after another.
#pragma once

#include "cuda/bodies/patches.cuh"

namespace pdlq::cuda {

template <Tiling kTiling>
class Bands {
 public:
  PDLQ_DEVICE explicit Bands(const Tile& tile)
      : tile_(tile), source_(tile), band_(static_cast<int>(tile.index)) {}

  PDLQ_DEVICE void load() const {}
  PDLQ_DEVICE void prepare() const { pad_scales(tile_, plain_map(tile_)); }

  PDLQ_DEVICE void cast(Quantizer& quantizer) const {
    __shared__ std::array<float, kPatch> inverses;
    for (int line = warp_index(); line < kPatch; line += kTiling.threads / kWarp) {
      const float inverse = inverse_of_row(band_ * kPatch + line);
      if (lane_index() == 0) inverses[line] = inverse;
    }
    const Stage stage(tile_);
    for (int across = 0; across < shift_up(tile_.job.cols, kPatchShift); ++across) {
      __syncthreads();
      const Patches<kTiling> patch(tile_, {band_, across});
#pragma unroll 1
      for (int step = 0; step < patch.kSteps; ++step) {
        const Spot spot = patch.row_spot(step);
        const Chunk<> sum = source_.read(spot);
        source_.write_back(spot, sum);
        stage.put(patch.line(step),
                  source_.normalized(sum, inverses[spot.row % kPatch], source_.load_weights(spot)).raw);
      }
      patch.quantize(quantizer);
    }
  }

 private:
  // A warp works out the partial sums 32 at a time, and lane i keeps the total of the i-th such group.
  [[nodiscard]] PDLQ_DEVICE float inverse_of_row(int row) const {
    constexpr int kGroupShift = 3;
    static_assert(kWarp << kGroupShift == kPartialSums);
    const Extent extent = tile_.extent();
    float total = 0;
#pragma unroll 1
    for (int group = 0; group < 1 << kGroupShift; ++group) {
      float sum = 0;
      for (int col = (group * kWarp + lane_index()) * kChunk; col < extent.cols;
           col += kPartialSums * kChunk) {
        sum = add_squares(sum, source_.read(Spot::within(extent, row, col)));
      }
      sum = reduce_lanes(sum, kWarpShift, Sum{});
      if (lane_index() == group) total = sum;
    }
    return row < extent.rows
               ? inverse_rms(reduce_lanes(total, kGroupShift, Sum{}), extent.cols, tile_.job.epsilon)
               : 0;
  }

  Tile tile_;
  Source<> source_;
  int band_;
};

}  // namespace pdlq::cuda
