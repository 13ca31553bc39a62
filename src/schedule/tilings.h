// The tilings that variants.inc names. None of them changes a byte of output. The measurements are of an
// H100, unless they name another GPU.
#pragma once

#include <cstdint>

#include "model/tiling.h"

namespace pdlq::tuning {

constexpr Tiling batched(int batch, Tiling tiling) {
  tiling.batch = batch;
  return tiling;
}

// For variants whose code would otherwise be several times as long.
constexpr Tiling rolled(Tiling tiling) {
  tiling.is_rolled = true;
  return batched(1, tiling);
}

// Without the code for an amax, a brief call takes up to 0.2 us less.
constexpr Tiling static_only(Tiling tiling) {
  tiling.is_static = true;
  return tiling;
}

// Finding a tile's segment takes a brief call up to a third of its time.
constexpr Tiling joined(Tiling tiling) {
  tiling.joins_segments = true;
  return tiling;
}

// The compiler may have a warp read its job as one, through a small cache whose misses stall it. A hundred
// small tensors then take a third longer.
constexpr Tiling by_lanes(Tiling tiling) {
  tiling.lanes_read_job = true;
  return tiling;
}

constexpr Tiling addressed_early(Tiling tiling) {
  tiling.finds_addresses_early = true;
  return tiling;
}

// That pays where instructions are the limit.
constexpr Tiling posting_segment(Tiling tiling) {
  tiling.posts_segment = true;
  return tiling;
}

// That saves MXFP8 with a transpose a fortieth, and NVFP4 more.
constexpr Tiling staging_scales(Tiling tiling) {
  tiling.stages_scales = true;
  return posting_segment(tiling);
}

// A band's four chunks are one batch, unless a variant says otherwise.
constexpr Tiling measured(Tiling tiling) {
  tiling.measures_ahead = true;
  return staging_scales(batched(4, tiling));
}

// That saves a Hadamard transform a fiftieth.
constexpr Tiling widening(Tiling tiling) {
  tiling.widens_columns = true;
  return tiling;
}

// That saves NVFP4 with a transpose about a thirtieth.
constexpr Tiling paired(Tiling tiling) {
  tiling.encodes_pairs = true;
  return tiling;
}

// That saves a meeting of a wave or two up to 4%. Segments are seldom aligned, and noise leaves no registers.
constexpr Tiling eager(Tiling tiling) {
  tiling.holds = Holds::kIfRagged;
  return tiling;
}

// Instructions bind a meeting of both sides, so holding its codes for whole sectors would take up to a
// twentieth longer. Its CTAs are in different parts of the code, and with larger batches that overflows the
// instruction cache: they take up to an eighth longer.
constexpr Tiling meeting_sides(Tiling tiling) {
  tiling.both_sides = true;
  tiling.holds = Holds::kNever;
  return batched(2, widening(measured(tiling)));
}

// A fourth CTA then fits on a multiprocessor, which saves a meeting of large families up to a fifth.
constexpr Tiling compact(Tiling tiling) {
  tiling.is_compact = true;
  return tiling;
}

// In a meeting of many waves that saves up to a tenth, most of all on families of 10 MB or more. With more
// rows, or in the other meetings, it gains nothing or costs as much.
constexpr Tiling looking_ahead(int rows, Tiling tiling) {
  tiling.rows_ahead = rows;
  return tiling;
}

// That saves a meeting of several waves up to a fourteenth. After SwiGLU it gains little.
constexpr Tiling casting_early(Tiling tiling) {
  tiling.casts_early = true;
  return tiling;
}

// These meetings cast so much slower than their recipe's other kernel that two launches are up to a tenth
// quicker.
constexpr Tiling unscouted(Tiling tiling) {
  tiling.shuns_scouts = true;
  return tiling;
}

// More rows then run at once, which saves up to a fifth. With a residual it gains little.
constexpr Tiling trimming(Tiling tiling) {
  tiling.trims = true;
  return tiling;
}

constexpr Tiling in_one_wave(Tiling tiling) {
  tiling.is_one_wave = true;
  return tiling;
}

constexpr Tiling leaving(Bulk bulk, Tiling tiling) {
  tiling.leaves = bulk;
  return tiling;
}

inline constexpr Tiling kScalars = {Cut::kScalars, 128};

// A brief tiling is for a call so small that it takes as long as its slowest thread. It gives each thread
// little to do, and spreads them over every multiprocessor. After a GEMM, strips of half the size take up to
// a fifteenth longer.
inline constexpr Tiling kBriefStrips = {
    .cut = Cut::kStrips, .threads = 256, .chunk_shift = 3, .most_values = 1 << 18};
// A segment of a row or two would leave most of a larger CTA idle.
inline constexpr Tiling kBriefSegments = {
    .cut = Cut::kStrips, .threads = 128, .chunk_shift = 3, .most_values = 1 << 18};
// A SegmentIndex of hundreds of offsets would take a fifth of such a call.
inline constexpr Tiling kBriefOffsets = {.cut = Cut::kStrips, .threads = 128, .most_values = 1 << 21};
inline constexpr Tiling kBriefRows = {
    .cut = Cut::kRows, .threads = 128, .most_threads = 1024, .clusters = true, .most_values = 1 << 21};
inline constexpr Tiling kBriefPairs = {
    .cut = Cut::kStrips, .threads = 256, .chunk_shift = 3, .most_values = 1 << 20};
// These mostly pad their scales. Larger CTAs, or a later trigger, take up to a twelfth longer.
inline constexpr Tiling kBriefMxPairs = {
    .cut = Cut::kStrips, .threads = 128, .chunk_shift = 3, .most_values = 1 << 20, .triggers_first = true};
inline constexpr Tiling kBriefPairRows = {
    .cut = Cut::kRows, .threads = 128, .most_threads = 1024, .clusters = true, .most_values = 1 << 23};
// In a second wave, a brief RMSNorm takes up to two fifths longer than a plain one.
inline constexpr Tiling kBriefNormRows = in_one_wave(trimming(kBriefRows));
// In MXFP8 the code that trims costs up to 3%, which is more than it saves.
inline constexpr Tiling kBriefMxNormRows = in_one_wave(kBriefRows);
// With a residual no more of a plain one's rows run at once, and it gains only on many.
inline constexpr Tiling kBriefResidualRows =
    leaving({.least_values = (1 << 20) + 1, .least_rows = 512 + 1}, kBriefRows);
// ptxas would work out the addresses of a residual's outputs once the values are back, and wait for their
// parameters too. Stopping it saves a twentieth, though not without a residual or with a scale for each row.
inline constexpr Tiling kBriefAddNormRows = addressed_early(kBriefResidualRows);
// Rows of up to 8,192 values need no code to hand sums on, or for several to a CTA.
constexpr Tiling owning_rows(int chunks) {
  return {.cut = Cut::kRows,
          .threads = 64,
          .chunks = chunks,
          .most_threads = 256,
          .clusters = true,
          .least_values = 1,  // its CTAs take their row for granted
          .most_values = 1 << 21,
          .least_cols = (chunks == 1 ? 512 : 4096) + 1,
          .leaves = kBriefResidualRows.leaves,
          .owns_rows = true};
}
// Rows that take 512 threads have no cluster, and on an H200 several waves of them are slower than in kRows.
inline constexpr Tiling kBriefSwigluRows = leaving(
    {.least_values = (1 << 21) + 1, .least_cols = 4096 + 1, .most_cols = 8192}, trimming(kBriefPairRows));
inline constexpr Tiling kBriefTensor = {
    .cut = Cut::kStrips, .threads = 128, .most_threads = 1024, .clusters = true, .most_values = 1 << 17};
inline constexpr Tiling kBriefHeld = {.cut = Cut::kStrips, .threads = 256, .most_values = 1 << 21};

// A second chunk gains nothing on large tensors.
inline constexpr Tiling kStrips = {.cut = Cut::kStrips, .threads = 256, .gathers_rows = true};
// For FP4, which has more instructions to spread over its bytes.
inline constexpr Tiling kDoubleStrips = {Cut::kStrips, 128, 2};
// A thread has 64 bytes of input in flight: two chunks of one operand, or one of two. With twice that, and
// half the threads, masked SwiGLU takes a seventh longer.
inline constexpr Tiling kSegmentStrips = {
    .cut = Cut::kStrips, .threads = 256, .chunks = 2, .tries_shares = true};
inline constexpr Tiling kSegmentPairs = {.cut = Cut::kStrips, .threads = 128, .tries_shares = true};
// Where instructions bind, many rows under offsets gain a sixth from long tiles, which find their segment
// less often.
inline constexpr Tiling kOffsetStrips = {
    .cut = Cut::kStrips, .threads = 256, .chunks = 4, .batch = 2, .least_values = 1 << 22};
// Philox's keys serve four chunks.
inline constexpr Tiling kNoisyStrips = {Cut::kStrips, 128, 4, 2};
// For passes with an atomic on each tile: tiles of half the size take a tenth to a quarter longer.
inline constexpr Tiling kLongStrips = {Cut::kStrips, 256, 4};
// The same bytes of registers, where a value takes four.
inline constexpr Tiling kWideStrips = {Cut::kStrips, 256, 2};
// CTAs that take tile after tile have few each, and would lose up to a twentieth to its look and its barrier.
inline constexpr Tiling kSkippingStrips = {
    .cut = Cut::kStrips, .threads = 256, .chunks = 2, .skips_outdone = true};
// FP4 needs a few registers more to hold as much, and smaller CTAs waste fewer.
inline constexpr Tiling kLongFp4Strips = {Cut::kStrips, 128, 4};
// Deep threads spend more of their registers on values, so the GPU holds half as much again. A lone tensor
// that only they can hold takes a third less time, and large segments take up to a quarter less.
inline constexpr Tiling kDeepPairs = {
    .cut = Cut::kStrips, .threads = 128, .chunks = 8, .most_values = 6 << 20};
inline constexpr Tiling kDeepOffsetStrips = {
    .cut = Cut::kStrips, .threads = 128, .chunks = 8, .least_values = 1 << 22};
inline constexpr Tiling kDeepOffsetPairs = {
    .cut = Cut::kStrips, .threads = 128, .chunks = 4, .least_values = 1 << 22};
// Tickets take a while to fill and drain L2, and then run a twentieth faster than CTAs that hold their tiles
// in registers.
inline constexpr Tiling kTicketedStrips = {
    .cut = Cut::kStrips, .threads = 256, .chunks = 4, .least_values = 1 << 26, .tickets = true};
inline constexpr Tiling kTicketedFp4Strips = batched(2, kTicketedStrips);
inline constexpr Tiling kDecodeStrips = {.cut = Cut::kStrips, .threads = 256, .chunks = 4, .chunk_shift = 3};
// A chunk's load waits for its slot's, so more threads are better than longer ones.
inline constexpr Tiling kDecodeSlots = {.cut = Cut::kStrips, .threads = 256, .chunks = 2, .chunk_shift = 3};
// Only for float32, of which 8 values would be two stores that each fill half of every sector.
inline constexpr Tiling kDecodeQuads = {.cut = Cut::kStrips, .threads = 256, .chunks = 4, .chunk_shift = 2};
// CTAs of 256 threads take up to a twelfth longer on rows that leave some of them idle.
inline constexpr Tiling kRows = {.cut = Cut::kRows, .threads = 128, .chunks = 2, .most_threads = 512};
// From these sizes on, a prologue's instructions count for more than its latency.
inline constexpr Tiling kGatedRows = {
    .cut = Cut::kRows, .threads = 128, .chunks = 2, .most_threads = 512, .least_values = 5 << 20};
// Two chunks a thread would leave most warps of a sparse row with one, and the norm costs each warp the same.
// Three save up to a seventh, though on fewer values they take up to a sixth longer.
constexpr Tiling for_sparse_rows(int64_t least_values, int64_t least_sparse_values) {
  return {.cut = Cut::kRows,
          .threads = 128,
          .chunks = 3,
          .most_threads = 256,
          .least_values = least_values,
          .least_sparse_values = least_sparse_values};
}
inline constexpr Tiling kSparseBlockRows = for_sparse_rows(INT64_MAX, 1 << 23);
inline constexpr Tiling kSparseWholeRows = for_sparse_rows(5 << 20, 5 << 19);
inline constexpr Tiling kSparseFp4Rows = for_sparse_rows(10 << 20, 5 << 20);
inline constexpr Tiling kFp4NormRows = {.cut = Cut::kRows,
                                        .threads = 128,
                                        .chunks = 4,
                                        .most_threads = 512,
                                        .least_values = 1 << 24,
                                        .least_sparse_values = 5 << 20};
inline constexpr Tiling kWideRows = {.cut = Cut::kRows,
                                     .threads = 256,
                                     .chunks = 4,
                                     .most_threads = 1024,
                                     .clusters = true,
                                     .most_values = 1 << 23};
// Shared memory holds too few such rows at once. Thousands of the shorter ones are still up to a tenth faster
// there.
inline constexpr Tiling kWidePairRows = {.cut = Cut::kRows,
                                         .threads = 128,
                                         .chunks = 2,
                                         .most_threads = 256,
                                         .clusters = true,
                                         .trims = true,
                                         .least_cols = 16384 + 1,
                                         .leaves = {.least_values = 1 << 25, .most_cols = 20480}};
inline constexpr Tiling kSegmentRows = {
    .cut = Cut::kRows, .threads = 256, .chunks = 2, .most_threads = 512, .tries_shares = true};
inline constexpr Tiling kSegmentPairRows = {
    .cut = Cut::kRows, .threads = 64, .most_threads = 1024, .tries_shares = true};
inline constexpr Tiling kLongRows = {Cut::kLongRows, 256, 2};
constexpr Tiling shards(int threads, int cols, int64_t most_values) {
  return {.cut = Cut::kShards, .threads = threads, .shard_cols = cols, .most_values = most_values};
}
// MXFP8 gains by a second wave too.
inline constexpr Tiling kMxShards = shards(256, 64, 5 << 20);
inline constexpr Tiling kShards = in_one_wave(kMxShards);
// Ragged rows of the transpose would split twice the sectors in those, and on an H200 take up to a fifth
// longer.
constexpr Tiling tall_shards(int64_t most_values) {
  Tiling tiling = in_one_wave(shards(256, 32, most_values));
  tiling.takes_ragged = true;
  return tiling;
}
inline constexpr Tiling kTallShards = tall_shards(kShards.most_values);
// Patches mirror the codes of a given scale. After SwiGLU, more shards than these take up to a sixth longer
// on an H100.
inline constexpr Tiling kTallGatedShards = tall_shards(3 << 19);
// With no activation to spread, a meeting of more CTAs than these gains nothing on an H200.
inline constexpr Tiling kFewShards = tall_shards(1 << 20);
// Blocks of 128 need a whole patch on either side.
inline constexpr Tiling kWholeShards = in_one_wave(shards(1024, kPatch, kShards.most_values));
inline constexpr Tiling kPatches = {Cut::kPatches, 256, 4, 2};
inline constexpr Tiling kBackwardPatches = posting_segment(kPatches);
// These save up to an eighth, but in a launch of one wave they take a twentieth longer.
inline constexpr Tiling kGradientPatches = posting_segment({.cut = Cut::kPatches,
                                                            .threads = 256,
                                                            .chunks = 4,
                                                            .batch = 2,
                                                            .least_values = 1 << 23,
                                                            .both_halves = true});
inline constexpr Tiling kMxPatches = staging_scales(kPatches);
inline constexpr Tiling kFp4Patches = measured(kPatches);
// Where all patches run at once, staging their scales takes up to a twentieth longer.
inline constexpr Tiling kBriefMxPatches = {.cut = Cut::kPatches,
                                           .threads = 256,
                                           .chunks = 4,
                                           .batch = 2,
                                           .most_values = 1 << 23,
                                           .triggers_first = true};
// Shared memory holds half as much again as registers, so more tiles load while others wait for their amax.
inline constexpr Tiling kHeldPatches = {
    .cut = Cut::kPatches, .threads = 256, .chunks = 4, .batch = 2, .least_values = 1 << 21};
inline constexpr Tiling kHeldFp4Patches = staging_scales(kHeldPatches);
inline constexpr Tiling kSearchedPatches = batched(1, kHeldFp4Patches);
inline constexpr Tiling kCompactPatches = compact(kHeldPatches);
inline constexpr Tiling kManyCompactPatches = compact({.cut = Cut::kPatches, .threads = 256, .chunks = 4});
// With half the threads, NVFP4 has the registers for a sixth CTA, and finds its place half as often.
inline constexpr Tiling kDeep = {Cut::kPatches, 128, 8};
inline constexpr Tiling kDeepPatches = paired(measured(kDeep));
// Where a multiprocessor has only a patch or two, twice the threads save a thirtieth.
inline constexpr Tiling kBriefFp4Patches =
    eager(paired(measured({.cut = Cut::kPatches, .threads = 256, .chunks = 4, .most_values = 1 << 22})));
inline constexpr Tiling kEarlyPatches = casting_early(kDeepPatches);
inline constexpr Tiling kNoisyPatches = batched(2, widening(measured(kDeep)));
inline constexpr Tiling kDeepHeldPatches =
    measured({.cut = Cut::kPatches, .threads = 128, .chunks = 8, .least_values = kHeldPatches.least_values});
inline constexpr Tiling kPairedPatches = paired(kDeepHeldPatches);
inline constexpr Tiling kSides = {
    .cut = Cut::kPatches, .threads = 256, .chunks = 4, .batch = 2, .both_sides = true};
inline constexpr Tiling kCastSides = staging_scales(kSides);
// For a meeting, as kDeepPatches is.
inline constexpr Tiling kDeepSides = paired(meeting_sides(kDeep));
inline constexpr Tiling kNoisySides = batched(1, meeting_sides(kDeep));
// Where a multiprocessor has only a patch or two, twice the threads save a tenth.
inline constexpr Tiling kBriefSides =
    meeting_sides({.cut = Cut::kPatches, .threads = 256, .chunks = 4, .most_values = 3 << 20});
inline constexpr Tiling kBriefPairedSides = paired(kBriefSides);
// It has as many bays as an H100 has room for. Filling and draining them takes some microseconds, which
// launches of fewer values would not win back.
constexpr Tiling conveyor(int bays, int64_t least_values = 3 << 23) {
  return {.cut = Cut::kPatches,
          .threads = 768,
          .chunks = 2,
          .least_values = least_values,
          .bays = bays,
          .rows_ahead = kPatch,
          .stages_scales = true};
}
// A meeting of segments after SwiGLU is slower than that of a list, so there it pays sooner.
inline constexpr Tiling kGatedSegmentConveyor = conveyor(3, 1 << 24);
inline constexpr Tiling kBands = rolled({Cut::kBands, 256, 4});

}  // namespace pdlq::tuning
