// Gathers a patch's scales of a byte each, for blocks within rows, so that they go out in whole sectors.
//
// A warp's own would fill a quarter of each swizzled sector. Half of all sectors cross between the two halves
// of an H100's L2, and with a transpose that link is the limit.
#pragma once

#include "cuda/stages/staging.cuh"

namespace pdlq::cuda {

class ScaleStage {
 public:
  // Those of the plain side and then of the transpose, as they lie in swizzled tiles.
  using Lines = std::array<uint4, 2 * kPatch * kChunksPerLine / sizeof(uint4)>;

  // For a CTA that has one patch at a time.
  static PDLQ_DEVICE Lines& only_lines() {
    __shared__ Lines lines;
    return lines;
  }

  // Whether `flush` writes the padding too.
  static PDLQ_DEVICE bool pads(const Recipe& recipe, const OutputMap& map) {
    return recipe.swizzles() && misalignment(map.scales.base, sizeof(uint4)) == 0;
  }

  // For the block at a row and column of one side's patch.
  PDLQ_DEVICE ScaleStage(const Recipe& recipe, bool is_transposed, Extent at)
      : recipe_(recipe), place_{shared_address(of_side(only_lines(), is_transposed)) + offset_of(at)} {}

  // The same as its bytes into any Lines.
  static PDLQ_DEVICE uint32_t offset_in_lines(const Recipe& recipe, bool is_transposed, Extent at) {
    return (is_transposed ? sizeof(Lines) / 2 : 0) + offset_of(at.rows, at.cols >> recipe.block.col_shift);
  }

  // `by` must have only bits that the block's own place lacks.
  PDLQ_DEVICE void move(Extent by) { place_.base += offset_of(by); }
  PDLQ_DEVICE void put(Extent by, const Scale& scale) const {
    *Place{place_.base, offset_of(by)}.pointer<uint8_t>() = scale_byte(recipe_, scale.stored);
  }

  PDLQ_DEVICE void pin() { place_ = place_.pinned(); }

  // After a barrier, for `threads` in whole warps, of which this one is number `rank`.
  static PDLQ_DEVICE void flush(const Recipe& recipe, const OutputMap& map, Extent corner, const Lines& lines,
                                int rank, int threads) {
    const int shift = recipe.block.col_shift;
    const Extent live = {map.extent.rows - corner.rows, shift_up(map.extent.cols - corner.cols, shift)};
    const uint4* own = of_side(lines, map.is_transpose);
    if (live.rows <= 0) return;
    if (pads(recipe, map)) {
      const int col = rank / kWarp * kTileCols;
      if (col >= min(live.cols, kPatch >> shift)) return;
      const uint32_t kept = __funnelshift_lc(UINT32_MAX, 0, 8 * min(live.cols - col, kTileCols));
      const auto word = [&](uint32_t bytes, int quarter) {
        return quarter * kWarp + lane_index() < live.rows ? bytes & kept : 0;
      };
      const uint4 line = own[rank];
      return store(map.scale_at(recipe, corner.rows, corner.cols) + rank * sizeof(uint4),
                   uint4{word(line.x, 0), word(line.y, 1), word(line.z, 2), word(line.w, 3)});
    }
    const auto copy = [&]<class Piece>(Piece) PDLQ_INLINE {
      const int across = kPatchShift - shift - log2_of(sizeof(Piece));  // the log2 of a row's pieces
      const int col = (rank & ((1 << across) - 1)) * static_cast<int>(sizeof(Piece));
      const int rows = col < live.cols ? min(live.rows, kPatch) : 0;
#pragma unroll 1
      for (int row = rank >> across; row < rows; row += threads >> across) {
        store(map.scale_at(recipe, corner.rows + row, corner.cols + (col << shift)),
              reinterpret_cast<const Piece*>(own)[offset_of(row, col) / sizeof(Piece)]);
      }
    };
    // In every layout of bytes, four scales of a row lie together.
    const int odd = (is_col_major(recipe.layout) ? 0 : map.scales.stride) | min(live.cols, kPatch >> shift);
    (misalignment(map.scales.base, kTileCols) | odd % kTileCols) == 0 ? copy(uint32_t{}) : copy(uint8_t{});
  }

 private:
  static constexpr int kTileCols = 4;

  static PDLQ_DEVICE const uint4* of_side(const Lines& lines, bool is_transposed) {
    return &lines[is_transposed ? lines.size() / 2 : 0];
  }

  static PDLQ_DEVICE uint32_t offset_of(int row, int col) {
    return static_cast<uint32_t>((col >> 2) * kTileCols * kPatch) + offset_in_tile(row, col);
  }
  [[nodiscard]] PDLQ_DEVICE uint32_t offset_of(Extent at) const {
    return offset_in_lines(recipe_, false, at);
  }

  Recipe recipe_;
  Place place_;
};

}  // namespace pdlq::cuda
