// Values parked in shared memory, as lines of 128 that eight neighbouring lanes fill together.
#pragma once

#include "cuda/stages/source.cuh"

namespace pdlq::cuda {

// It follows a kernel's own variables. Unless it starts a line of the cache, each sector that is copied to it
// may be fetched twice.
// NOLINTNEXTLINE(modernize-avoid-c-arrays): the launch sets its size
extern __shared__ __align__(128) uint4 staged_vectors[];

// A line, as an even number of steps down from another in the same aligned run of 16. Such lines are laid out
// alike, so an address serves for all of them.
struct Line {
  int first;
  int down = 0;
};

class Stage {
 public:
  PDLQ_DEVICE explicit Stage(const Tile& tile)
      : source_(tile),
        extent_(tile.input_extent()),
        input_type_(tile.scheme.type),
        type_(staged_type(tile.tiling, tile.scheme)),
        combines_(combines(tile.scheme)),
        aligned_(tile.aligned()) {}

  static PDLQ_DEVICE int lane_in_line() { return thread_index() % kChunksPerLine; }

  // Starts to fill a line with 128 values of a row, and zeros past the edge. This lane's chunk is at `col`,
  // and as far down from `row` as the line is from its first. `wait` and `settle` finish it. Two 16-bit
  // operands take the room of their float32 result.
  PDLQ_DEVICE void fill(Line line, int row, int col) const {
    if (combines_ && !holds_operands())
      return put(line, source_.read(Spot::within(extent_, row + line.down, col)).raw);
    const Spot start = Spot::within(extent_, row + line.down, col - lane_in_line() * kChunk, kPatch);
    const uint8_t* from = source_.address({row, start.col}) + line.down * source_.row_bytes();
    copy(line, 0, from, start.count);
    if (source_.has_second()) copy(line, kSecondOperand, source_.second_address(start, from), start.count);
  }

  // After this a warp may read its own lines.
  static PDLQ_DEVICE void wait() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();
  }

  // Ends a batch of fills, which may be empty.
  static PDLQ_DEVICE void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

  // The same for all but the last kLater batches.
  template <int kLater>
  static PDLQ_DEVICE void wait_for_all_but() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kLater) : "memory");
    __syncwarp();
  }

  // Applies the prologue to a line. The whole warp must call it; each lane may then read its own chunk.
  PDLQ_DEVICE void settle(Line line) const {
    if (!holds_operands()) return;
    const Source<>::Operands operands = {read(input_type_, line, 0, lane_in_line()),
                                         read(input_type_, line, kSecondOperand, lane_in_line())};
    __syncwarp();
    put(line, source_.combine(operands).raw);
  }

  PDLQ_DEVICE void put(Line line, const Raw<>& raw) const { write(type_, line, 0, raw); }

  [[nodiscard]] PDLQ_DEVICE Chunk<> chunk(Line line, int index) const {
    return {type_, read(type_, line, 0, index)};
  }

  // For a warp that reads eight columns from `first_col` on, and 64 lines from `first_line` on: lane i gets
  // chunk i % 4 of column i / 4.
  [[nodiscard]] PDLQ_DEVICE Chunk<> column_chunk(int first_line, int first_col) const {
    if (type_ != Type::kFp32) return {type_, column_of_halves(first_line, first_col)};
    Chunk<> chunk = {type_, {}};
    const int lane = lane_index();
    const int col = first_col + lane / 4;
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const uint4* vector =
          slot(type_, {lane % 4 * kChunk + i % 2}, 0, col / 4) + (first_line + i / 2 * 2) * line_vectors();
      chunk.raw.words[i] = reinterpret_cast<const uint32_t*>(vector)[col % 4];
    }
    return chunk;
  }

  // Replaces a line's values by their codes of a byte each. The whole warp must call it.
  PDLQ_DEVICE void put_codes(Line line, const uint4& codes) const {
    __syncwarp();
    *slot(Type::kBf16, line, 0, lane_in_line()) = codes;
  }

  // As column_chunk, for 16 columns of such codes: a lane gets that chunk of two neighbouring ones.
  [[nodiscard]] PDLQ_DEVICE std::array<uint4, 2> column_codes(int first_line, int first_col) const {
    const auto words = column_of_halves(first_line, first_col / 2).words;
    const auto bytes = [&](uint32_t which) {
      const auto word = [&](int i) { return __byte_perm(words[2 * i], words[2 * i + 1], which); };
      return uint4{word(0), word(1), word(2), word(3)};
    };
    return {bytes(0x6420), bytes(0x7531)};
  }

 private:
  static constexpr int kSecondOperand = kPatch * 2 / kVectorBytes;

  [[nodiscard]] PDLQ_DEVICE bool holds_operands() const {
    return combines_ && source_.has_second() && size_of(input_type_) == 2;
  }
  [[nodiscard]] PDLQ_DEVICE int line_vectors() const { return kPatch * size_of(type_) / kVectorBytes; }
  static PDLQ_DEVICE int chunk_vectors(Type type) { return kChunk * size_of(type) / kVectorBytes; }

  // Of 128 values of `type` that start `first` vectors into a line. The swizzle keeps lanes on different
  // banks, whether they read one line, halves of two lines, or down the columns. A chunk's vectors are its
  // first and a `part`, so that they share most of the arithmetic.
  [[nodiscard]] PDLQ_DEVICE uint4* slot(Type type, Line line, int first, int vector, int part = 0) const {
    const int along = type == Type::kFp32 ? (vector >> 2 & 2) ^ (vector >> 4) : vector >> 3;
    const int down = (line.first >> 3 & 6) | (line.first & 1);
    return &staged_vectors[line.first * line_vectors() + (vector ^ along ^ down ^ part)] +
           (line.down * line_vectors() + first);
  }

  // Each 8 x 8 matrix is a pair of lines from each of the four chunks, and gives every lane one word.
  [[nodiscard]] PDLQ_DEVICE Raw<> column_of_halves(int first_line, int first_col) const {
    const int lane = lane_index();
    const uint4* row =
        slot(Type::kBf16, {lane % 8 / 2 * kChunk + lane / 8 * 2 + lane % 2}, 0, first_col / 8) +
        first_line * line_vectors();
    Raw<> raw{};
    auto& words = raw.words;
#pragma unroll
    for (int i = 0; i < kChunk / 2; i += 4) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[i]), "=r"(words[i + 1]), "=r"(words[i + 2]), "=r"(words[i + 3])
                   : "r"(shared_address(row + 2 * i * line_vectors()))
                   : "memory");
    }
    return raw;
  }

  [[nodiscard]] PDLQ_DEVICE Raw<> read(Type type, Line line, int first, int index) const {
    Raw<> raw{};
    for_each_vector(
        type, [&](int i) { raw.set_vector(i, *slot(type, line, first, index * chunk_vectors(type), i)); });
    return raw;
  }

  PDLQ_DEVICE void write(Type type, Line line, int first, const Raw<>& raw) const {
    for_each_vector(type, [&](int i) {
      *slot(type, line, first, lane_in_line() * chunk_vectors(type), i) = raw.vector(i);
    });
  }

  // Aligned input goes there without passing through registers.
  PDLQ_DEVICE void copy(Line line, int first, const uint8_t* from, int count) const {
    const int size = size_of(input_type_);
    if (!aligned_ && (misalignment(from, kVectorBytes) != 0 || count * size % kVectorBytes != 0)) {
      const int skipped = lane_in_line() * kChunk;
      return write(input_type_, line, first,
                   load_raw(input_type_, from + skipped * size, min(count - skipped, kChunk), false));
    }
    for_each_vector(input_type_, [&](int i) {
      const int vector = i * kChunksPerLine + lane_in_line();
      asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(
                       shared_address(slot(input_type_, line, first, vector))),
                   "l"(from + vector * kVectorBytes),
                   "r"(vector * kVectorBytes < count * size ? kVectorBytes : 0)
                   : "memory");
    });
  }

  Source<> source_;
  Extent extent_;
  Type input_type_;
  Type type_;
  bool combines_;
  bool aligned_;
};

}  // namespace pdlq::cuda
