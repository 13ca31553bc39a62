// A patch of each half of a gradient, from one read of their operands and one sigmoid.
//
// Two whole stages would leave a multiprocessor one CTA. So the second patch keeps its upper half in
// registers, which later takes the place of the first's lower half:
//
//   lines 0 to 127    the first patch, where its own two operands land
//   lines 128 to 191  the lower half of the second, where the third operand lands
#pragma once

#include "cuda/bodies/patch_side.cuh"
#include "cuda/bodies/patch_steps.cuh"
#include "cuda/bodies/plain_lines.cuh"

namespace pdlq::cuda {

// Each half must be whole patches wide. A lane has a chunk of one line in each quarter.
template <Tiling kTiling>
class GradientPatches {
 public:
  PDLQ_DEVICE explicit GradientPatches(const Tile& tile)
      : tile_(tile), stage_(tile), source_(tile), corner_(corner_of(locate_patch(tile))) {}

  PDLQ_DEVICE void load() {
    const int row = corner_.rows + line();
    next_ = source_.gradient_inputs(row, corner_.cols + Stage::lane_in_line() * kChunk / 2);
    rows_ = tile_.segment.input_rows - row;
    landing_ = {stage_.place_of_operands({line()}), stage_.place_of_operands({line(), kPatch})};
    request();
  }

  PDLQ_DEVICE void prepare() const { prepare_patch(tile_); }

  PDLQ_DEVICE void cast(Quantizer& quantizer) {
    const UpperHalf upper = write_plain(quantizer);
#pragma unroll 1
    for (int half = 0; half < (tile_.scheme.recipe.writes_transposed() ? 2 : 0); ++half) {
      if (half != 0) {
        __syncthreads();
        stage_.put(Line{line(), kSecond}, upper[0]);
        stage_.put(Line{line(), kSecond + kQuarter}, upper[1]);
      }
      PatchSide<kTiling, true>(tile_, quantizer, corner(half)).write(half * kSecond);
    }
  }

 private:
  using UpperHalf = std::array<Raw<>, 2>;
  static constexpr int kSecond = kPatch / 2;  // the line at which that patch starts in the end
  static constexpr int kWarpLines = kWarp / kChunksPerLine;

  static PDLQ_DEVICE int line() { return thread_index() / kChunksPerLine; }

  [[nodiscard]] PDLQ_DEVICE Extent corner(int half) const {
    return {corner_.rows, corner_.cols + half * (tile_.job.cols >> 1)};
  }

  // Asks for the next quarter. Rows that the input lacks are zeros.
  PDLQ_DEVICE void request() {
    const auto copy = [&](Place to, int operand, const uint8_t*& from, int64_t stride) {
      stage_.copy_operand(to, operand, 0, from, rows_ > 0);
      stage_.copy_operand(to, operand, 1, from + kChunksPerLine * kVectorBytes, rows_ > 0);
      from += kQuarter * stride * size_of(tile_.scheme.type);
    };
    copy(landing_[0], 0, next_.first, tile_.job.values_stride);
    copy(landing_[0], 1, next_.second, tile_.job.values_stride);
    copy(landing_[1], 0, next_.grad, tile_.job.grad_stride);
    Stage::commit();
  }

  // Waits for the quarter that is so far `down`, once the next is on its way.
  PDLQ_DEVICE void look_ahead(int down) {
    rows_ -= kQuarter;
    landing_ = {stage_.lowered(landing_[0], kQuarter),
                stage_.lowered(landing_[1], (down & kQuarter) == 0 ? kQuarter : -kQuarter)};
    down + kQuarter < kPatch ? request() : Stage::commit();
    Stage::wait_for_all_but<1>();
  }

  // From a quarter's place in the first patch to that of its third operand, or its second result.
  [[nodiscard]] PDLQ_DEVICE Place beyond(Place place, int down) const {
    return stage_.moved(place, down < kSecond ? kPatch : kSecond, 0);
  }

  // Both results for the quarter that has come. The whole warp must call it.
  [[nodiscard]] PDLQ_DEVICE std::array<Chunk<>, 2> take(Place place, int down) const {
    if (!__any_sync(kAllLanes, rows_ > -kQuarter)) return {Chunk<>::of({}), Chunk<>::of({})};
    const auto [first, second] = stage_.take_operands(place);
    const Raw<> grad = stage_.take_operands(beyond(place, down)).first;
    return {source_.differentiate(false, first, second, grad),
            source_.differentiate(true, first, second, grad)};
  }

  // Each quarter's plain codes go out while the next loads.
  PDLQ_DEVICE UpperHalf write_plain(Quantizer& quantizer) {
    const int top = agreed_warp_index() * kWarpLines;
    const PlainLines<kTiling> firsts(tile_, quantizer, corner(0), top);
    const PlainLines<kTiling> seconds(tile_, quantizer, corner(1), top);
    auto in_first = firsts.first();
    auto in_second = seconds.first();
    Stage::Places due = stage_.places_of({line()});
    UpperHalf upper;
#pragma unroll 1
    for (int down = 0; down < kPatch; down += kQuarter) {
      look_ahead(down);
      const auto [first, second] = take(due.operands, down);
      stage_.put(due.result, first.raw);
      if (down == 0) upper[0] = second.raw;
      if (down == kQuarter) upper[1] = second.raw;
      if (down >= kSecond) stage_.put(beyond(due.result, down), second.raw);
      due = {stage_.lowered(due.operands, kQuarter), stage_.lowered(due.result, kQuarter)};
      if (!firsts.reach(in_first)) continue;
      firsts.write(in_first, first, quantizer.scale_of_lanes(first));
      seconds.write(in_second, second, quantizer.scale_of_lanes(second));
      in_first = firsts.pinned(firsts.below(in_first, kQuarter));
      in_second = seconds.pinned(seconds.below(in_second, kQuarter));
    }
    return upper;
  }

  Tile tile_;
  Stage stage_;
  Source<> source_;
  Extent corner_;
  Source<>::GradientInputs next_;  // to request
  // These are of the quarter that was last requested.
  std::array<Place, 2> landing_;  // of the first two operands, and of the third
  int rows_;                      // of the input, from this lane's on
};

}  // namespace pdlq::cuda
