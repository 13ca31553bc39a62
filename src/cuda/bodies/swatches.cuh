// A worker's part of each patch on a conveyor: 16 rows of 64 values, which hold whole blocks of both sides.
// So no other warp reads them, and the warps need not keep step.
#pragma once

#include "cuda/grid/board.cuh"
#include "cuda/stages/quantizer.cuh"

namespace pdlq::cuda {

// The warp has one in each bay of the stage. A row there has a line of 128 bytes for each of its operands,
// and a prologue's results take their place. In odd rows each two vectors change places, which keeps the
// lanes on different banks.
template <int kBays, Type kType>  // of the values as they wait
class Swatches {
  static constexpr int kCols = kPatch / 2;
  static constexpr int kLanesAcross = kCols / kChunk;
  static constexpr int kDown = kWarp / kLanesAcross;  // from a lane's first chunk to its second
  static constexpr int kInputSize = size_of(Type::kBf16);
  static constexpr int kLineBytes = kCols * kInputSize;
  static constexpr int kLanesInLine = kLineBytes / kVectorBytes;
  static constexpr int kRowBytes = kCols * size_of(kType);
  static constexpr int kLines = kRowBytes / kLineBytes;
  static constexpr int kSwatchBytes = kChunk * kRowBytes;

  using Chunks = std::array<Chunk<>, 2>;  // a lane's, of one side
  using Amaxes = std::array<Magnitude, 2>;

 public:
  // `any` is a tile of the launch, for its scheme.
  PDLQ_DEVICE Swatches(const Tile& any, int worker)
      : any_(any), corner_{worker / 2 * kChunk, worker % 2 * kCols} {
    const int lane = lane_index();
    const auto beside_corner = [&](int rows, int cols) {
      return Extent{computed_once(corner_.rows + rows), computed_once(corner_.cols + cols)};
    };
    const auto address = [&](int row, int byte) {
      return computed_once(shared_address(staged_vectors) + worker * kBays * kSwatchBytes + row * kRowBytes +
                           (byte ^ row % 2 * kVectorBytes));
    };
    chunk_ = beside_corner(lane / kLanesAcross, lane % kLanesAcross * kChunk);
    vector_ = beside_corner(lane / kLanesInLine, lane % kLanesInLine * kVectorBytes / kInputSize);
    at_chunk_ = address(lane / kLanesAcross, lane % kLanesAcross * kChunk * kInputSize);
    at_vector_ = address(lane / kLanesInLine, lane % kLanesInLine * kVectorBytes);
    at_columns_ = address(0, lane * 2 * size_of(kType));

    // With two lines, the first has the first half of each chunk.
    const int col = kLines == 1 ? 2 * lane : lane % 16 / 4 * kChunk + lane / 16 * 8 + lane % 4 * 2;
    const Extent turned = {corner_.cols + col, corner_.rows};
    const auto scale_of = [&](bool is_transposed, Extent at) {
      return computed_once<uint32_t>(offsetof(Tray, scales) +
                                     ScaleStage::offset_in_lines(any.scheme.recipe, is_transposed, at));
    };
    parked_ = computed_once(turned.rows * Tray::kPitch + turned.cols / 2);
    plain_scale_ = scale_of(false, chunk_);
    transposed_scale_ = scale_of(true, turned);
  }

  [[nodiscard]] PDLQ_DEVICE bool has_any(Extent live) const {
    return (corner_.rows < live.rows) & (corner_.cols < live.cols);
  }

  // Starts to read the step's patch into its bay.
  PDLQ_DEVICE void fill(const Step& step, int bay) const {
    constexpr int kRows = kWarp / kLanesInLine;
    const Extent input = step.input;
    const int rows = vector_.cols < input.cols ? input.rows - vector_.rows : 0;
    const uint32_t row_bytes = step.row_bytes;
    const uint8_t* first = step.values + (vector_.rows * row_bytes + vector_.cols * kInputSize);
    const std::array<const uint8_t*, 2> from = {first, first + step.second_operand};
#pragma unroll
    for (int row = 0; row < kChunk; row += kRows) {
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        copy_async(at_vector_ + bay * kSwatchBytes + row * kRowBytes + line * kLineBytes,
                   from[line] + uint64_t{row_bytes} * row, row < rows);
      }
    }
  }

  // Gives the amax of this lane's values, which have come to `bay` unless that is none.
  PDLQ_DEVICE Statistic measure(const Step& step, int bay) {
    const bool is_held = bay != Step::kNone;
    Amaxes amaxes{};
    // Two copies of a prologue would overflow the instruction cache.
    constexpr int kCopies = kLines > 1 ? 1 : 2;
#pragma unroll kCopies
    for (int i = 0; i < 2; ++i) {
      const Chunk<> chunk = Source<>(any_).combine(is_held ? as_operands(read(bay, i).raw) : scout(step, i));
      amaxes = {amaxes[1], cuda::measure(any_.scheme.recipe, chunk).amax};
      if (combines(any_.scheme) && is_held) {
        for_each_vector(kType,
                        [&](int vector) { *place_of(bay, i, vector).pointer() = chunk.raw.vector(vector); });
      }
    }
    if (kKeepsAmaxes && is_held) amaxes_.back() = amaxes;
    return {max(amaxes[0], amaxes[1])};
  }

  // For each step that has a bay, between its cast and its `measure`.
  PDLQ_DEVICE void move_on() {
#pragma unroll
    for (int i = 1; i < kBays; ++i) amaxes_[i - 1] = amaxes_[i];
  }

  // It calls `refill` as soon as the bay is free.
  template <class Refill>
  PDLQ_DEVICE void cast(const Cast& patch, int bay, Tray& tray, const Refill& refill) const {
    const BlockScales usual(patch.scales);
    const uint32_t on_tray = shared_address(&tray);

    Chunks chunks;
    Amaxes amaxes = read_columns(bay, chunks);
    encode(
        usual, chunks, amaxes, [] {},
        [&](int i, const Scale& scale, const Words<2>& codes) {
          put_scale(on_tray + transposed_scale_, i, scale);
          *Place{on_tray + parked_, static_cast<uint32_t>(i * Tray::kPitch)}.pointer<uint2>() = {codes[0],
                                                                                                 codes[1]};
        });

    chunks = {read(bay, 0), read(bay, 1)};
    amaxes =
        kKeepsAmaxes ? amaxes_.front() : Amaxes{amax_of<kType>(chunks[0].raw), amax_of<kType>(chunks[1].raw)};
    const uint32_t stride = patch.codes_stride;
    uint8_t* const first = patch.codes + (chunk_.rows * stride + static_cast<uint32_t>(chunk_.cols) / 2);
    const int rows = chunk_.cols < patch.live.cols ? patch.plain_rows - chunk_.rows : 0;
    encode(usual, chunks, amaxes, refill, [&](int i, const Scale& scale, const Words<2>& codes) {
      put_scale(on_tray + plain_scale_, i * kDown, scale);
      if (i * kDown < rows) store_words(first + uint64_t{stride} * (i * kDown), codes);
    });
  }

 private:
  // Those of bfloat16 cost no more to find again.
  static constexpr bool kKeepsAmaxes = kType == Type::kFp32;

  [[nodiscard]] PDLQ_DEVICE Place place_of(int bay, int chunk, int vector) const {
    return {(at_chunk_ + bay * kSwatchBytes + chunk * kDown * kRowBytes) ^ vector % 2 * kVectorBytes,
            static_cast<uint32_t>(vector / 2 * kLineBytes)};
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<> read(int bay, int i) const {
    Chunk<> chunk = {kType};
    for_each_vector(kType,
                    [&](int vector) { chunk.raw.set_vector(vector, *place_of(bay, i, vector).pointer()); });
    return chunk;
  }

  // A lane takes two neighbouring ones. It gives their amaxes.
  PDLQ_DEVICE Amaxes read_columns(int bay, Chunks& columns) const {
    const auto at = [&](int row) {
      return Place{(at_columns_ + bay * kSwatchBytes) ^ row % 2 * kVectorBytes,
                   static_cast<uint32_t>(row * kRowBytes)};
    };
    const auto word_of_both = [&](int i) {
      if (kType == Type::kFp32) return *at(i).template pointer<uint2>();
      const uint32_t upper = *at(2 * i).template pointer<uint32_t>();
      const uint32_t lower = *at(2 * i + 1).template pointer<uint32_t>();
      return uint2{__byte_perm(upper, lower, 0x5410), __byte_perm(upper, lower, 0x7632)};
    };
    columns = {{{kType}, {kType}}};
#pragma unroll
    for (int i = 0; i < kChunk * size_of(kType) / 4; ++i) {
      const uint2 both = word_of_both(i);
      columns[0].raw.words[i] = both.x;
      columns[1].raw.words[i] = both.y;
    }
    return {amax_of<kType>(columns[0].raw), amax_of<kType>(columns[1].raw)};
  }

  static PDLQ_DEVICE Source<>::Operands as_operands(const Raw<>& lines) {
    Source<>::Operands operands = {lines};
    for_each_vector(Type::kBf16,
                    [&](int vector) { operands.second.set_vector(vector, lines.vector(2 + vector)); });
    return operands;
  }

  [[nodiscard]] PDLQ_DEVICE Source<>::Operands scout(const Step& step, int i) const {
    const int row = chunk_.rows + i * kDown;
    const uint8_t* from = step.values + (row * step.row_bytes + chunk_.cols * kInputSize);
    const int count = Spot::within(step.input, row, chunk_.cols).count;
    const auto load = [&](const uint8_t* at) { return load_raw(Type::kBf16, at, count, true); };
    return {load(from), kLines > 1 ? load(from + step.second_operand) : Raw<>{}};
  }

  PDLQ_DEVICE void put_scale(uint32_t first, int down, const Scale& scale) const {
    const Recipe& recipe = any_.scheme.recipe;
    *Place{first, ScaleStage::offset_in_lines(recipe, false, {down, 0})}.pointer<uint8_t>() =
        scale_byte(recipe, scale.stored);
  }

  template <class Put>
  PDLQ_DEVICE void encode(const BlockScales& usual, const Chunks& chunks, const Amaxes& amaxes,
                          const auto& meanwhile, const Put& put) const {
    const std::array<Scale, 2> scales = {usual.of(amaxes[0]), usual.of(amaxes[1])};
    __syncwarp();
    meanwhile();
    const auto codes = [&](const Values<>& values, const Scale& scale) {
      return encode_values<E2m1::kBits>(any_, {}, values, scale, {});
    };
    if (__any_sync(kAllLanes, !usual.serve(amaxes))) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        Scale scale = nvfp4_scale<ScaleEncoding>(amaxes[i], usual.global());
        Values<> values = chunks[i].values();
        tame_for_fp4(values, scale);
        put(i, scale, codes(values, scale));
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      put(i, scales[i],
          kType == Type::kBf16 ? Fp4PairEncoder(to_bits(scales[i].multiplier)).encode(chunks[i].raw)
                               : codes(chunks[i].values(), scales[i]));
    }
  }

  const Tile& any_;
  // Places in a patch: the swatch's, and those of this lane's first plain chunk and of the first vector that
  // it copies.
  Extent corner_;
  Extent chunk_;
  Extent vector_;
  // Addresses in the first bay.
  uint32_t at_chunk_;
  uint32_t at_vector_;
  uint32_t at_columns_;
  // Bytes into a tray.
  uint32_t parked_;
  uint32_t plain_scale_;
  uint32_t transposed_scale_;
  std::array<Amaxes, kBays> amaxes_{};  // of its plain chunks, from the oldest patch on
};

}  // namespace pdlq::cuda
