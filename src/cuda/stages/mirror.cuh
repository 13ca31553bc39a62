// The transpose of a patch under square blocks or one scale. Its codes are the plain ones, and need only be
// moved.
#pragma once

#include "cuda/stages/codes.cuh"
#include "cuda/stages/realigner.cuh"
#include "cuda/warp/stores.cuh"

namespace pdlq::cuda {

class Mirror {
 public:
  static PDLQ_DEVICE bool serves(const Recipe& recipe) {
    return recipe.writes_transposed() && recipe.block.row_shift != 0 &&
           (recipe.stochastic | recipe.hadamard) == 0;
  }

  PDLQ_DEVICE explicit Mirror(const Tile& tile)
      : stage_(tile), recipe_(tile.scheme.recipe), threads_(tile.tiling.threads) {}

  // Each code takes a byte of the stage. Of eight nibbles, the even ones come first.
  template <size_t kWords>
  PDLQ_DEVICE void put(Line line, const Words<kWords>& words) const {
    constexpr uint32_t kLow = 0x0F0F0F0F;
    const uint4 codes = as_vector(words);
    stage_.put_codes(
        line, has_nibbles() ? uint4{codes.x & kLow, codes.x >> 4 & kLow, codes.y & kLow, codes.y >> 4 & kLow}
                            : codes);
  }

  // Writes what was put, from row `top` and column `left` of the transpose on. A warp has 16 of its rows. The
  // whole CTA must call it.
  PDLQ_DEVICE void write(const OutputMap& map, int top, int left) const {
    const int first = agreed_warp_index() * kChunk;
    const Extent live = {map.extent.rows - top - first, __vimin_s32_relu(map.extent.cols - left, kPatch)};
    uint8_t* corner = map.codes_at(recipe_, top + first, left);
    __syncthreads();
    const Halves halves = {stage_.column_codes(0, first), stage_.column_codes(kPatch / 2, first)};
    if (!Realigner::is_needed(map, live.cols)) {
      for_each_chunk(halves, [&](int row, int col, const auto& words) {
        if (row < live.rows && col < live.cols)
          store_words(corner + row * map.codes_stride + code_bytes(recipe_.element, col), words);
      });
      return Realigner::pass();
    }
    const Realigner realigner(threads_, code_bytes(recipe_.element, kPatch));
    for_each_chunk(halves, [&](int row, int col, const auto& words) {
      realigner.park(first + row, col / kChunk, as_vector(words));
    });
    realigner.flush(map.codes_at(recipe_, top, left), map.codes_stride,
                    {map.extent.rows - top, code_bytes(recipe_.element, live.cols)});
  }

 private:
  // A lane has a chunk from either half of two rows.
  using Halves = std::array<std::array<uint4, 2>, 2>;

  [[nodiscard]] PDLQ_DEVICE bool has_nibbles() const { return traits_of(recipe_.element).bits == 4; }

  template <class Visitor>
  PDLQ_DEVICE void for_each_chunk(const Halves& halves, const Visitor& visit) const {
    const auto join = [](uint32_t a, uint32_t b) { return __byte_perm(a + (a >> 4), b + (b >> 4), 0x6420); };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4& codes = halves[i % 2][i / 2];
      const int byte = lane_index() / 4 * 2 + i / 2;
      const int col = lane_index() % 4 * kChunk + i % 2 * (kPatch / 2);
      if (has_nibbles()) {
        visit(byte / 8 * 8 + byte % 4 * 2 + byte / 4 % 2, col,
              Words<2>{join(codes.x, codes.y), join(codes.z, codes.w)});
      } else {
        visit(byte, col, Words<4>{codes.x, codes.y, codes.z, codes.w});
      }
    }
  }

  Stage stage_;
  Recipe recipe_;
  int threads_;
};

}  // namespace pdlq::cuda
