// Values parked in shared memory, as lines of 128 that eight neighbouring lanes fill together.
#pragma once

#include "cuda/stages/source.cuh"

namespace pdlq::cuda {

// It follows a kernel's own variables. Its alignment lets Place swizzle whole addresses, and without it each
// sector that is copied here may be fetched twice.
// NOLINTNEXTLINE(modernize-avoid-c-arrays): the launch sets its size
extern __shared__ __align__(128) uint4 staged_vectors[];

// A line, as a number of steps down from another, with only bits that the other's number lacks.
struct Line {
  int first;
  int down = 0;
};

// The address of a lane's values in the stage. Others are an instruction away at most.
struct Place {
  uint32_t base;
  uint32_t further = 0;  // apart, so that a constant goes into the instruction that uses it

  // The swizzle is linear, so the offset of a line and vector moves any place whose own lack their bits.
  [[nodiscard]] PDLQ_DEVICE Place moved(uint32_t offset) const {
    constexpr uint32_t kSwizzled = 7 * kVectorBytes;
    return {base ^ (offset & kSwizzled), further + (offset & ~kSwizzled)};
  }

  [[nodiscard]] PDLQ_DEVICE uint32_t address() const { return base + further; }

  // For a place that a loop moves, which would otherwise be worked out again in each round.
  [[nodiscard]] PDLQ_DEVICE Place pinned() const {
    uint32_t whole = address();
    forget(whole);
    return {whole};
  }

  template <class T = uint4>
  [[nodiscard]] PDLQ_DEVICE T* pointer() const {
    return static_cast<T*>(__cvta_shared_to_generic(address()));
  }
};

// Starts to copy a vector to shared memory, or else zeros. ptxas 13.0 makes an illegal instruction of such a
// copy if it has a policy and its target ends in a uniform term. For later GPUs than sm_90, nvcc gives it one
// whatever the source says.
PDLQ_DEVICE void copy_async(uint32_t to, const uint8_t* from, bool exists, [[maybe_unused]] uint64_t policy) {
  const int bytes = exists ? kVectorBytes : 0;
#if __CUDA_ARCH__ > 900
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
#else
  asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2, %3;" ::"r"(to),
               "l"(from), "r"(bytes), "l"(policy)
               : "memory");
#endif
}

// The same with no hint for L2.
PDLQ_DEVICE void copy_async(uint32_t to, const uint8_t* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(exists ? kVectorBytes : 0)
               : "memory");
}

// Four matrices of 8 x 8 halves, for whose rows the lanes give the addresses. Of each, lane i gets column i /
// 4 of rows 2 * (i % 4) and the next.
PDLQ_DEVICE uint4 load_transposed(uint32_t row) {
  uint4 words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(row)
               : "memory");
  return words;
}

class Stage {
 public:
  PDLQ_DEVICE explicit Stage(const Tile& tile)
      : source_(tile),
        extent_(tile.input_extent()),
        input_type_(tile.scheme.type),
        type_(staged_type(tile.tiling, tile.scheme)),
        policy_(policy_for(tile.staging)),
        combines_(combines(tile.scheme)),
        aligned_(tile.aligned()),
        is_compact_(tile.tiling.is_compact) {}

  static PDLQ_DEVICE int lane_in_line() { return thread_index() % kChunksPerLine; }

  // Starts to fill a line with 128 values of a row, and zeros past the edge. This lane's chunk is at `col`,
  // and as far down from `row` as the line is from its first. `wait` and `settle` finish it. Two 16-bit
  // operands take the room of their float32 result.
  PDLQ_DEVICE void fill(Line line, int row, int col) const {
    if (unit::kAnyPrologue && combines_ && !holds_operands())
      return put(line, source_.read(Spot::within(extent_, row + line.down, col)).raw);
    const Spot start = {row, col - lane_in_line() * kChunk};
    const Extent live = {extent_.rows - row, min(extent_.cols - start.col, kPatch)};
    const uint8_t* from = source_.address(start) + line.down * source_.row_bytes();
    copy(line, 0, from, live);
    if (unit::kAnyPrologue && source_.has_second())
      copy(line, 1, source_.second_address({row + line.down, start.col}, from), live);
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

  // Applies the prologue to a line, and gives this lane's chunk of it. The whole warp must call it.
  PDLQ_DEVICE Chunk<> settle(Line line) const {
    if (!unit::kAnyPrologue || !holds_operands()) return chunk(line, lane_in_line());
    const Chunk<> result = source_.combine(take_operands(places_of(line).operands));
    put(line, result.raw);
    return result;
  }

  // Where this lane's chunk of a line is, before and after the prologue.
  struct Places {
    Place operands;
    Place result;
  };

  [[nodiscard]] PDLQ_DEVICE Places places_of(Line line) const {
    return {place_of(input_type_, line, lane_in_line() * chunk_vectors(input_type_)),
            place_of(type_, line, lane_in_line() * chunk_vectors(type_))};
  }

  // The whole warp must call it, and may then overwrite their line.
  [[nodiscard]] PDLQ_DEVICE Source<>::Operands take_operands(Place place) const {
    const Source<>::Operands operands = {read(input_type_, place), read(input_type_, place, kSecondOperand)};
    __syncwarp();
    return operands;
  }

  // Of the first vector that this lane copies to a line. Its others are kChunksPerLine apart.
  [[nodiscard]] PDLQ_DEVICE Place place_of_operands(Line line) const {
    return place_of(input_type_, line, lane_in_line());
  }

  // Starts to copy number `i` of those, or else zeros, without passing through registers.
  PDLQ_DEVICE void copy_operand(Place place, int operand, int i, const uint8_t* from, bool exists) const {
    const Place to = place.moved(offset_of(input_type_, 0, i * kChunksPerLine));
    copy_async(to.address() + operand * kSecondOperand * kVectorBytes, from, exists, policy_);
  }

  PDLQ_DEVICE void put(Place place, const Raw<>& raw) const { write(type_, place, 0, raw); }
  PDLQ_DEVICE void put(Line line, const Raw<>& raw) const { put(places_of(line).result, raw); }

  [[nodiscard]] PDLQ_DEVICE Place place_of_chunk(int line, int index) const {
    return place_of(type_, {line}, index * chunk_vectors(type_));
  }

  // By so many lines and values.
  [[nodiscard]] PDLQ_DEVICE Place moved(Place place, int down, int across) const {
    return place.moved(offset_of(type_, down, across * size_of(type_) / kVectorBytes));
  }

  // By any number of lines, in a loop. The addition comes first, for the sake of copy_async.
  [[nodiscard]] PDLQ_DEVICE Place lowered(Place place, int down) const {
    const uint32_t swizzle = swizzle_of(down) * kVectorBytes;
    return Place{(place.address() + down * line_vectors() * kVectorBytes) ^ swizzle}.pinned();
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<> chunk(Place place) const { return {type_, read(type_, place)}; }

  [[nodiscard]] PDLQ_DEVICE Chunk<> chunk(Line line, int index) const {
    return chunk(moved(place_of_chunk(line.first, index), line.down, 0));
  }

  // Part number `part` of this lane's share of its warp's kLines lines, in no order.
  template <int kLines, int kCount>
  [[nodiscard]] PDLQ_DEVICE Chunk<kCount> any_values(int part) const {
    const int vectors = kCount * size_of(type_) / kVectorBytes;
    const uint4* own = staged_vectors + warp_index() * kLines * line_vectors() + lane_index();
    Raw<kCount> raw{};
    for_each_vector<kCount>(type_, [&](int i) { raw.set_vector(i, own[(part * vectors + i) * kWarp]); });
    return {type_, raw};
  }

  // For a warp that reads 64 lines of eight columns from `first_col` on: lane i gets chunk i % 4 of column
  // i / 4.
  [[nodiscard]] PDLQ_DEVICE Place place_of_columns(int first_col) const {
    if (type_ != Type::kFp32) return place_of(type_, {line_of_matrix()}, first_col / 8);
    const int col = first_col + lane_index() / 4;
    return {place_of(type_, {lane_index() % 4 * kChunk}, col / 4).address() + col % 4 * 4};
  }

  [[nodiscard]] PDLQ_DEVICE Chunk<> column_chunk(Place place) const {
    if (type_ != Type::kFp32) return {type_, column_of_halves(place)};
    Chunk<> chunk = {type_, {}};
#pragma unroll
    for (int i = 0; i < kChunk; ++i)
      chunk.raw.words[i] = *place.moved(offset_of(type_, i, 0)).pointer<uint32_t>();
    return chunk;
  }

  // Replaces a line's values by their codes of a byte each. The whole warp must call it.
  PDLQ_DEVICE void put_codes(Line line, const uint4& codes) const {
    __syncwarp();
    *place_of_codes(line, lane_in_line()).pointer() = codes;
  }

  // As column_chunk, for 16 columns of such codes: a lane gets that chunk of two neighbouring ones.
  [[nodiscard]] PDLQ_DEVICE std::array<uint4, 2> column_codes(int first_line, int first_col) const {
    const auto words =
        column_of_halves(place_of_codes({line_of_matrix(), first_line}, first_col / kChunk)).words;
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

  // Of a vector of 128 values of `type`. The swizzle keeps lanes on different banks, whether they read one
  // line, halves of two lines, or down the columns.
  [[nodiscard]] PDLQ_DEVICE uint32_t offset_of(Type type, int line, int vector) const {
    const int along = type == Type::kFp32 ? (vector >> 2 & 2) ^ (vector >> 4) : vector >> 3;
    return static_cast<uint32_t>((line * line_vectors() + (vector ^ along ^ swizzle_of(line))) *
                                 kVectorBytes);
  }
  static PDLQ_DEVICE int swizzle_of(int line) { return (line >> 3 & 6) | (line & 1); }

  [[nodiscard]] PDLQ_DEVICE Place place_of(Type type, Line line, int vector) const {
    if (is_compact_) forget(vector);  // or else a meeting would keep every place in registers
    return Place{shared_address(staged_vectors) + offset_of(type, line.first, vector)}.moved(
        offset_of(type, line.down, 0));
  }

  // Codes start their line. A compact stage has those of the last two quarters side by side.
  [[nodiscard]] PDLQ_DEVICE Place place_of_codes(Line line, int vector) const {
    if (!is_compact_ || line.down < kPatch / 2) return place_of(Type::kBf16, line, vector);
    const auto offset = [&](int own, int across) {
      return offset_of(Type::kBf16, own, across) +
             (own & kQuarter) / kQuarter * (kChunksPerLine - kQuarter * line_vectors()) * kVectorBytes;
    };
    return Place{shared_address(staged_vectors) + offset(line.first, vector)}.moved(offset(line.down, 0));
  }

  // Each 8 x 8 matrix is a pair of lines from each of the four chunks, and gives every lane one word.
  static PDLQ_DEVICE int line_of_matrix() {
    const int lane = lane_index();
    return lane % 8 / 2 * kChunk + lane / 8 * 2 + lane % 2;
  }

  [[nodiscard]] PDLQ_DEVICE Raw<> column_of_halves(Place place) const {
    Raw<> raw{};
#pragma unroll
    for (int i = 0; i < 2; ++i)
      raw.set_vector(i, load_transposed(place.address() + 8 * i * line_vectors() * kVectorBytes));
    return raw;
  }

  // Of values that start `first` vectors into their line.
  [[nodiscard]] PDLQ_DEVICE Raw<> read(Type type, Place place, int first = 0) const {
    Raw<> raw{};
    for_each_vector(type, [&](int i) { raw.set_vector(i, place.moved(i * kVectorBytes).pointer()[first]); });
    return raw;
  }

  PDLQ_DEVICE void write(Type type, Place place, int first, const Raw<>& raw) const {
    for_each_vector(type, [&](int i) { place.moved(i * kVectorBytes).pointer()[first] = raw.vector(i); });
  }

  // `live` counts rows from the line's first.
  PDLQ_DEVICE void copy(Line line, int operand, const uint8_t* from, Extent live) const {
    const int size = size_of(input_type_);
    const bool has_row = line.down < live.rows;
    const int count = has_row ? live.cols : 0;
    if (unit::kUnaligned && !aligned_ &&
        (misalignment(from, kVectorBytes) != 0 || count * size % kVectorBytes != 0)) {
      const int skipped = lane_in_line() * kChunk;
      return write(input_type_, places_of(line).operands, operand * kSecondOperand,
                   load_raw(input_type_, from + skipped * size, min(count - skipped, kChunk), false));
    }
    const Place to = place_of_operands(line);
    for_each_vector(input_type_, [&](int i) {
      const int skipped = (i * kChunksPerLine + lane_in_line()) * kVectorBytes;
      copy_operand(to, operand, i, from + skipped, has_row && skipped < live.cols * size);
    });
  }

  Source<> source_;
  Extent extent_;
  Type input_type_;
  Type type_;
  uint64_t policy_;
  bool combines_;
  bool aligned_;
  bool is_compact_;
};

}  // namespace pdlq::cuda
