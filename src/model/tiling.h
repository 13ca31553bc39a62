// How a tensor is cut into tiles, each the work of one CTA (CUDA's thread block). The planner counts with the
// same functions that the kernels index with.
#pragma once

#include <concepts>

#include "model/job.h"
#include "model/layout.h"

namespace pdlq {

enum class Pass : int32_t {
  kCast = PDLQ_PASS_CAST,
  kClear = PDLQ_PASS_CLEAR,
  kAmax = PDLQ_PASS_AMAX,
  kAmaxThenCast = PDLQ_PASS_AMAX_THEN_CAST,
  kDequantize = PDLQ_PASS_DEQUANTIZE,
};

// A chunk is the neighbouring values of a row that a thread takes at once. A patch is a square of values.
inline constexpr int kChunkShift = 4;
inline constexpr int kChunk = 1 << kChunkShift;
inline constexpr int kPatchShift = 7;
inline constexpr int kPatch = 1 << kPatchShift;
inline constexpr int kChunksPerLine = kPatch / kChunk;
inline constexpr int kQuarter = kPatch / 4;  // of its lines

// What a tile holds.
enum class Cut : uint8_t {
  kScalars,   // none of the tensor's values
  kStrips,    // consecutive chunks, in registers
  kRows,      // whole rows, in registers
  kLongRows,  // whole rows, in shared memory
  kPatches,   // a patch, in shared memory
  kBands,     // 128 whole rows, patch by patch
  kShards,    // a rectangle within a patch, in shared memory
};

// What L2 should make of an access.
enum class Cache : uint8_t { kNormal, kEvictFirst };

// When a patch keeps its transposed codes to the end, so as to write whole sectors.
enum class Holds : uint8_t { kAlways, kIfRagged, kNever };

// The launches of at least so many values and rows, whose widest row is within a range. By default, none.
struct Bulk {
  int64_t least_values = INT64_MAX;
  int64_t least_rows = 0;
  int least_cols = 0;
  int most_cols = INT32_MAX;
};

// Counts of chunks are powers of two, but that RMSNorm's rows may have three. So are those of threads, unless
// it trims.
struct Tiling {
  Cut cut;
  int threads;
  int chunks = 1;      // that each thread takes; for kLongRows, at least
  int batch = chunks;  // of those, how many it works on at once; fewer make for less code
  int chunk_shift = kChunkShift;
  bool gathers_rows = false;  // see strip_row_shift
  int shard_cols = 0;         // see shard_shape
  bool takes_ragged = false;  // a shard's transposed rows may start anywhere, and end within a chunk

  // A launch may take up to this many threads, and a cluster of CTAs, to hold a row or a tensor.
  int most_threads = threads;
  bool clusters = false;
  bool trims = false;  // a cluster may lack threads that would lie past the end of its row

  int64_t least_values = 0;   // it is only for launches of at least this many
  int64_t most_values = 0;    // if set, it is only for up to this many: of a lone tensor, or a few
  int least_cols = 0;         // it is only for a widest row of at least this many values,
  int most_cols = INT32_MAX;  // and at most this many
  bool is_one_wave = false;   // a lone tensor takes it only if its CTAs all run at once
  Bulk leaves = {};           // to later variants, which run them faster

  // Sparse rows, which are just past a power of two, need only this many in place of least_values.
  int64_t least_sparse_values = INT64_MAX;

  Holds holds = Holds::kAlways;  // if it measures_ahead
  int bays = 0;                  // each for a patch, in a CTA of cuda/grid/conveyor.cuh
  int rows_ahead = 0;            // of a later patch, that a CTA asks L2 for during a meeting

  bool tickets = false;         // finds dynamic scales as cuda/grid/tickets.cuh does
  bool is_static = false;       // it is only for given scales with no amax to record, where shifts_to_pages
  bool both_sides = false;      // it is the only kind for a job that has_both_sides
  bool both_halves = false;     // of a gradient, as cuda/bodies/gradient_patches.cuh does
  bool measures_ahead = false;  // as cuda/bodies/measured_side.cuh needs, and so is only for NVFP4
  bool casts_early = false;     // the plain side, in a meeting: see cuda/grid/holding.cuh
  bool stages_scales = false;   // of a byte, for blocks within rows
  bool widens_columns = false;  // of bfloat16, as cuda/stages/wide_columns.cuh does
  bool encodes_pairs = false;   // of bfloat16, as cuda/stages/fp4_pairs.cuh does
  bool is_compact = false;      // it has a quarter of a patch in registers: see cuda/stages/quarters.cuh
  bool skips_outdone = false;   // an amax after SwiGLU: see cuda/stages/ceiling.cuh
  bool shuns_scouts = false;    // it has them only where offsets hide a family's size
  bool is_rolled = false;       // it has little code, rather than the fastest
  bool lanes_read_job = false;  // and not the warp as one, in a large table
  bool finds_addresses_early = false;  // RMSNorm's, in a thread with one chunk
  bool owns_rows = false;              // a row has a CTA or a cluster: see cuda/bodies/brief_norm.cuh
  bool joins_segments = false;         // it is only for schemes whose segments_join
  bool posts_segment = false;          // one warp searches the offsets for its CTA
  bool tries_shares = false;           // as cuda/grid/shares.cuh does, with a second copy of the body
  // Kernels for calls of a bounded size are seldom in a chain, and would wait longer for their other
  // parameters.
  bool triggers_first = most_values == 0;

  [[nodiscard]] PDLQ_SHARED constexpr bool is_bounded() const { return most_values != 0; }

  // Whether a tile's values lie in shared memory.
  [[nodiscard]] constexpr bool stages() const {
    return cut == Cut::kLongRows || cut == Cut::kPatches || cut == Cut::kBands || cut == Cut::kShards;
  }

  [[nodiscard]] PDLQ_SHARED constexpr bool conveys() const { return bays != 0; }

  // Whether its meetings take families that the GPU cannot hold: see cuda/grid/errands.cuh.
  [[nodiscard]] PDLQ_SHARED constexpr bool scouts() const { return cut == Cut::kPatches && !is_bounded(); }

  // Whether any noise comes through cuda/stages/posted_noise.cuh, which needs a barrier before the cast.
  [[nodiscard]] PDLQ_SHARED constexpr bool posts_noise() const { return measures_ahead; }
};

PDLQ_SHARED int log2_of(int power_of_two) { return bit_width(static_cast<uint32_t>(power_of_two)) - 1; }

// A CTA's threads, with any that are trimmed.
PDLQ_SHARED int seats_of(const Tiling& tiling) {
  return tiling.trims ? 1 << bit_width(static_cast<uint32_t>(tiling.threads - 1)) : tiling.threads;
}

// A thread has one chunk of it.
PDLQ_SHARED constexpr Extent shard_shape(const Tiling& tiling) {
  return {tiling.threads * kChunk / tiling.shard_cols, tiling.shard_cols};
}

// A shard's values have a gap of a vector after each chunk, and a line of banks for further gaps.
inline constexpr int kShardChunkWords = kChunk + 4;
PDLQ_SHARED constexpr int shard_value_bytes(const Tiling& tiling) {
  return (tiling.threads * kShardChunkWords + 32) * size_of(Type::kFp32);
}

// Ragged rows of codes are parked after them, with gaps of half a row.
constexpr int shard_bytes(const Tiling& tiling) {
  return shard_value_bytes(tiling) + (tiling.takes_ragged ? tiling.threads * kChunk * 3 / 2 : 0);
}

constexpr bool can_run(Cut cut, Pass pass, const Recipe& recipe) {
  if (pass == Pass::kAmax) return cut == (recipe.hadamard != 0 ? Cut::kPatches : Cut::kStrips);
  if (pass != Pass::kCast && pass != Pass::kAmaxThenCast) return true;
  if (cut == Cut::kShards) return recipe.writes_transposed();
  if (recipe.has_square_blocks() || recipe.writes_transposed())
    return cut == (recipe.normalizes() ? Cut::kBands : Cut::kPatches);
  if (recipe.normalizes() || recipe.per_row()) return cut == Cut::kRows || cut == Cut::kLongRows;
  // Patches hold more for a meeting. Trainers' steps mostly come with the transpose, and borrow its kernels.
  const bool may_be_patches =
      pass == Pass::kAmaxThenCast || recipe.stochastic != 0 || recipe.differentiates();
  return cut == Cut::kStrips || (cut == Cut::kPatches && may_be_patches);
}

// The log2 of the neighbouring threads whose chunks make one block of a row.
PDLQ_SHARED constexpr int block_lane_shift(const Recipe& recipe, int chunk_shift = kChunkShift) {
  return recipe.block.col_shift == kWholeShift ? 0 : recipe.block.col_shift - chunk_shift;
}

// The log2 of the rows that one warp's strip takes a block from. Under column-major scales of 1x128 blocks it
// may take four, so that their scales are one write and not four.
PDLQ_SHARED constexpr int strip_row_shift(const Tiling& tiling, const Recipe& recipe) {
  return tiling.gathers_rows && recipe.block.col_shift == kPatchShift && is_col_major(recipe.layout) ? 2 : 0;
}

// The log2 of a team: the threads that share a row.
PDLQ_SHARED int team_shift(const Tiling& tiling, const Recipe& recipe, int cols) {
  const int last = at_least(cols - 1, 0) / (kChunk * tiling.chunks);
  if (tiling.cut == Cut::kLongRows)
    return bit_width(static_cast<uint32_t>(at_least(at_most(last, tiling.threads - 1), kChunksPerLine - 1)));
  return at_least(bit_width(static_cast<uint32_t>(last) | 3U), block_lane_shift(recipe));
}

// Under both_halves, of one half.
PDLQ_SHARED constexpr int patches_across(const Tiling& tiling, int cols) {
  return shift_up(cols, kPatchShift + (tiling.both_halves ? 1 : 0));
}

// Chunks (for strips, in whole blocks) or patches across a row: what a kernel divides its index by.
PDLQ_SHARED constexpr int items_across(const Tiling& tiling, const Recipe& recipe, int cols) {
  if (tiling.cut == Cut::kShards) return at_least((cols + tiling.shard_cols - 1) / tiling.shard_cols, 1);
  const int count = tiling.cut == Cut::kStrips ? round_up(shift_up(cols, tiling.chunk_shift),
                                                          block_lane_shift(recipe, tiling.chunk_shift))
                                               : patches_across(tiling, cols);
  return at_least(count, 1);
}

constexpr uint64_t reciprocal_of(int divisor) {
  return (uint64_t{1} << 63) / static_cast<uint64_t>(divisor) + 1;
}

// Exact while the product of the dividend and the divisor is under 2^63, and the dividend's top bit is clear.
template <std::unsigned_integral Word>
PDLQ_SHARED uint32_t quotient(Word dividend, uint64_t reciprocal) {
#ifdef __CUDA_ARCH__
  return static_cast<uint32_t>(__umul64hi(2 * dividend, reciprocal));
#else
  return static_cast<uint32_t>(__uint128_t{dividend} * reciprocal >> 63);
#endif
}

PDLQ_SHARED uint32_t tiles_of_values(const Tiling& tiling, const Recipe& recipe, Extent extent) {
  const auto tiles_of = [](int rows, uint32_t items_a_row, int per_tile) {
    const uint64_t items = uint64_t{static_cast<uint32_t>(rows)} * items_a_row;
    return static_cast<uint32_t>((items + static_cast<uint32_t>(per_tile - 1)) >> log2_of(per_tile));
  };
  const auto across = static_cast<uint32_t>(items_across(tiling, recipe, extent.cols));
  switch (tiling.cut) {
    case Cut::kScalars: return 1;
    case Cut::kStrips:
      return tiles_of(round_up(extent.rows, strip_row_shift(tiling, recipe)), across,
                      tiling.threads * tiling.chunks);
    case Cut::kRows:
    case Cut::kLongRows:
      return tiles_of(extent.rows, 1U << team_shift(tiling, recipe, extent.cols), seats_of(tiling));
    case Cut::kPatches: return tiles_of(shift_up(extent.rows, kPatchShift), across, 1);
    case Cut::kShards: return tiles_of(shift_up(extent.rows, log2_of(shard_shape(tiling).rows)), across, 1);
    case Cut::kBands: return tiles_of(extent.rows, 1, kPatch);
  }
  __builtin_unreachable();
}

// An empty tensor or segment keeps one tile if it has a whole-tensor scale to write. Without one, a tensor
// that has no columns gets no launch.
PDLQ_SHARED uint32_t tile_count(const Tiling& tiling, const Recipe& recipe, Extent extent) {
  if (!recipe.has_whole_scale()) return tiles_of_values(tiling, recipe, extent);
  return extent.cols == 0 ? 1 : at_least(tiles_of_values(tiling, recipe, extent), 1U);
}

// Under offsets, a number for the first tile of `segment`, which follows the values `before`. It leaves each
// earlier segment room for its padding and for a last tile that it does not fill, so some numbers go unused.
PDLQ_SHARED uint32_t first_tile_at(const Tiling& tiling, const Recipe& recipe, Extent before, int segment) {
  const auto tiles_of = [&](int rows) { return tiles_of_values(tiling, recipe, {rows, before.cols}); };
  const int multiple = 1 << recipe.pad_shift;
  const uint32_t room = tiling.cut == Cut::kPatches ? tiles_of(multiple) : tiles_of(multiple - 1) + 1;
  return tiles_of(before.rows) + static_cast<uint32_t>(segment) * room;
}

// Whether each value comes of arithmetic on the input, before any statistic of its row.
PDLQ_SHARED constexpr bool combines(const Scheme& scheme) {
  const PrologueTraits traits = traits_of(scheme.recipe.prologue);
  return traits.activates || traits.differentiates || scheme.adds_residual != 0;
}

// Shared memory holds the input as it is, or else a prologue's results as float32.
PDLQ_SHARED constexpr Type staged_type(const Tiling& tiling, const Scheme& scheme) {
  return combines(scheme) || tiling.cut == Cut::kBands ? Type::kFp32 : scheme.type;
}

// The shared memory that takes one chunk from each thread.
PDLQ_SHARED constexpr int step_bytes(const Tiling& tiling, Type staged) {
  return tiling.threads * kChunk * size_of(staged);
}

// The chunks that each thread has of a row under Cut::kLongRows.
PDLQ_SHARED int row_steps(const Tiling& tiling, const Recipe& recipe, int cols) {
  return at_least(shift_up(cols, kChunkShift + team_shift(tiling, recipe, cols)), 1);
}

}  // namespace pdlq
