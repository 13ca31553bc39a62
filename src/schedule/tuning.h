// The constants that trade one kind of speed on a GPU for another. None of them changes a byte of output. The
// measurements are of an H100, unless they name another GPU.
#pragma once

#include <cstddef>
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

// These meetings cast so much slower than their recipe's other kernel that two launches are up to a tenth
// quicker.
constexpr Tiling unscouted(Tiling tiling) {
  tiling.shuns_scouts = true;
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
inline constexpr Tiling kBriefNormRows = in_one_wave(kBriefRows);
// With a residual no more of a plain one's rows run at once, and it gains only on many.
inline constexpr Tiling kBriefResidualRows =
    leaving({.least_values = (1 << 20) + 1, .least_rows = 512 + 1}, kBriefRows);
// ptxas would work out the addresses of a residual's outputs once the values are back, and wait for their
// parameters too. Stopping it saves a twentieth, though not without a residual or with a scale for each row.
inline constexpr Tiling kBriefAddNormRows = addressed_early(kBriefResidualRows);
// Rows of up to 4,096 values need no code for clusters or to hand sums on, and take a twentieth less without.
inline constexpr Tiling kSoloAddNormRows = addressed_early(
    leaving(kBriefResidualRows.leaves,
            {.cut = Cut::kRows, .threads = 128, .most_threads = 256, .most_values = 1 << 21}));
// On an H200, several waves of the largest CTAs take up to a fifth longer than SwiGLU's other kernels. Rows
// that not even kWidePairRows holds have nothing better.
inline constexpr Tiling kBriefSwigluRows =
    leaving({.least_values = (1 << 21) + 1, .least_cols = 4096 + 1, .most_cols = 1 << 16}, kBriefPairRows);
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
constexpr Tiling for_sparse_rows(int64_t least_values, Sparse also) {
  return {.cut = Cut::kRows,
          .threads = 128,
          .chunks = 3,
          .most_threads = 256,
          .least_values = least_values,
          .also = also};
}
inline constexpr Tiling kSparseBlockRows = for_sparse_rows(INT64_MAX, {1 << 23, 11});
inline constexpr Tiling kSparseWholeRows = for_sparse_rows(5 << 20, {5 << 19, 11});
inline constexpr Tiling kSparseFp4Rows = for_sparse_rows(10 << 20, {5 << 20, 11});
inline constexpr Tiling kFp4NormRows = {.cut = Cut::kRows,
                                        .threads = 128,
                                        .chunks = 4,
                                        .most_threads = 512,
                                        .least_values = 1 << 24,
                                        .also = {5 << 20, 11}};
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
                                         .least_cols = 16384 + 1,
                                         .leaves = {.least_values = 1 << 25, .most_cols = 20480}};
inline constexpr Tiling kSegmentRows = {
    .cut = Cut::kRows, .threads = 256, .chunks = 2, .most_threads = 512, .tries_shares = true};
inline constexpr Tiling kSegmentPairRows = {
    .cut = Cut::kRows, .threads = 64, .most_threads = 1024, .tries_shares = true};
inline constexpr Tiling kLongRows = {Cut::kLongRows, 256, 2};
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
inline constexpr Tiling kCompactPatches = compact(kHeldPatches);
// With the transpose, launches of fewer waves would take up to a tenth longer.
inline constexpr Tiling kManyCompactPatches =
    compact({.cut = Cut::kPatches, .threads = 256, .chunks = 4, .least_values = 3 << 23});
// With half the threads, NVFP4 has the registers for a sixth CTA, and finds its place half as often.
inline constexpr Tiling kDeepPatches = widening(measured({Cut::kPatches, 128, 8}));
// Where a multiprocessor has only a patch or two, twice the threads save a thirtieth.
inline constexpr Tiling kBriefFp4Patches =
    eager(widening(measured({.cut = Cut::kPatches, .threads = 256, .chunks = 4, .most_values = 1 << 22})));
inline constexpr Tiling kNoisyPatches = batched(2, kDeepPatches);
inline constexpr Tiling kDeepHeldPatches =
    measured({.cut = Cut::kPatches, .threads = 128, .chunks = 8, .least_values = kHeldPatches.least_values});
inline constexpr Tiling kSides = {
    .cut = Cut::kPatches, .threads = 256, .chunks = 4, .batch = 2, .both_sides = true};
inline constexpr Tiling kCastSides = staging_scales(kSides);
// For a meeting, as kDeepPatches is.
inline constexpr Tiling kDeepSides = meeting_sides({Cut::kPatches, 128, 8});
inline constexpr Tiling kNoisySides = batched(1, kDeepSides);
// Where a multiprocessor has only a patch or two, twice the threads save a tenth.
inline constexpr Tiling kBriefSides =
    meeting_sides({.cut = Cut::kPatches, .threads = 256, .chunks = 4, .most_values = 3 << 20});
inline constexpr Tiling kBands = rolled({Cut::kBands, 256, 4});

// A recipe that needs no patches takes them only for more values than these, which fill this much of them.
inline constexpr int64_t kMostUnpatchedValues = 1 << 20;
inline constexpr int kLeastPatchPercent = 75;
// A tiling that measures_ahead skips more of a short patch. Tensors this wide have few narrow ones.
inline constexpr int kLeastShortPatchPercent = 55;
inline constexpr int kLeastShortPatchCols = 1024;

// The most CTAs that every GPU with clusters puts in one.
inline constexpr int kMostCluster = 8;
// A team that reads more chunks than this is faster in a cluster, if there are multiprocessors to spare.
inline constexpr int kMostSoloChunks = 256;

// A CTA of this many threads has a multiprocessor to itself. Halving it saves up to a quarter, unless such
// CTAs fill the GPU once, to at least this share.
inline constexpr int kWholeProcessorThreads = 1024;
inline constexpr int kLeastWholeProcessorPercent = 75;
// With two chunks a thread, a multiprocessor holds only this many wider rows, so they are Sparse at up to
// this fill. But while they all run at once, three chunks take up to a twelfth longer.
inline constexpr int kMostNarrowNormCols = 8192;
inline constexpr int kWideNormRowsAtOnce = 2;
inline constexpr int kWideNormSixteenths = 12;

// Under segments one wave of CTAs strides over the tiles, since a CTA without any takes a microsecond.
// Offsets seldom leave many rows dead, and more waves keep neighbouring tiles together in time.
inline constexpr uint32_t kOffsetWaves = 2;

// Each CTA reads all the offsets, so beyond this many a CTA for each tile costs too much. So do more idle
// CTAs than these, which an empty segment has for each patch across.
inline constexpr int kMostUnstridedSegments = 1024;
inline constexpr int64_t kMostEmptyPatches = 1 << 15;

// While a launch waits for its segments' sizes, it asks L2 for this much input on a guess. A right guess
// saves a third of a microsecond, and a wrong one costs half.
inline constexpr int kGuessBytesPerThread = 16;
inline constexpr int kMostGuessBytes = 2 << 20;
// So many slabs often have only a row or two each, so it asks for half as much. Fewer experts have more
// tokens each, and with more the guess is only a row or two of each anyway.
inline constexpr int kLeastSparseSlabs = 17;
inline constexpr int kMostSparseSlabs = 64;

// Where transposed rows share sectors, patches run down bands of this many, in clusters of this many, with at
// most this many on a multiprocessor. Clusters of 8 gain 1% on tall tensors and lose more on short ones, and
// for 4 bits or a gradient any cluster loses. A fifth CTA costs 3%.
inline constexpr int kBandPatches = 64;
inline constexpr int kRaggedCluster = 4;
inline constexpr int kMostRaggedCtas = 4;
// Clusters cost an eighth on tensors that are one patch tall. Under blocks, so they do on segments that
// average fewer rows than this. Taller ones gain up to a quarter.
inline constexpr int kLeastClusteredSegmentRows = 160;
// CTAs that have an activation or noise to compute would wait too long for three others. Pairs save them up
// to 7%. Under blocks they cost up to 3%, unless the launch has so many values and is so tall.
inline constexpr int kBusyRaggedCluster = 2;
inline constexpr int64_t kLeastBusyClusterValues = 1 << 24;
inline constexpr int kLeastBusyClusterRows = 1024;

// The sizes of table that a kernel's parameter comes in, below the largest: for 32 and 256 plain tensors.
// A launch with the largest takes over half as much host time again as one with the smallest.
inline constexpr size_t kSmallTableBytes = 2728;
inline constexpr size_t kMediumTableBytes = 17832;

// Twins that overflow the small table have a table of their own, up to this many. It is as cheap to launch.
inline constexpr uint32_t kMostTwins = 256;

// In a list of uneven tensors these save patches up to a hundredth, over halving the search at once.
inline constexpr int kMostGuesses = 3;

// One tensor's launch skips the search of its table only up to this many CTAs. That kernel needs fewer
// registers, so more of its CTAs run at once, which costs a large tensor 1%.
inline constexpr uint32_t kMostSingleCtas = 2048;

// This many values pay for a launch of their own, such as aligned tensors apart from an unaligned one.
inline constexpr int64_t kLeastValuesApart = 1 << 20;

// Rows that need more shared memory than this are read again for each step instead.
inline constexpr int kMostRowBytes = 112 << 10;

// A dynamic scale takes one launch for families up to this much input, which L2 holds until their cast.
inline constexpr int64_t kMostHeldBytes = 24 << 20;

// With scouts the limits are these, which saves up to a quarter. Beyond them two launches are quicker, since
// a tile that is late costs more than in a cast of its own. Segments are uneven, so theirs is for the average
// one.
inline constexpr int64_t kMostScoutedBytes = 48 << 20;
inline constexpr int64_t kMostScoutedSegmentBytes = 32 << 20;
// For smaller GPUs, in families that they can hold.
inline constexpr int kMostScoutedRooms = 3;

// Up to this much input, patches ask L2 to evict what they read first. That saves up to a fifteenth, probably
// as L2 then writes lines back while they compute. Larger launches would lose a tenth.
inline constexpr int64_t kMostEvictedBytes = 22 << 20;

// Under tickets a cast trails its tile's amax by this much input, and its family's last amax by this much.
// With less it waits, and with more L2 has lost the tile: 2 MiB either way takes 3% longer.
inline constexpr int64_t kLeastLagBytes = 11 << 20;
inline constexpr int64_t kLeastSlackBytes = 3 << 20;

// A CTA that has looked this often for its family's amax stops waiting for CTAs that may not have started.
inline constexpr uint32_t kPatience = 128;
// Scouting takes time, so it looks once more for so many of its family's tiles.
inline constexpr uint32_t kScoutedTilesPerLook = 32;

// Of a family that the GPU cannot hold, this share of what it can is held. More saves up to 4%, but the CTAs
// would lose patience beside any kernel that has a few multiprocessors, such as one that communicates.
inline constexpr uint32_t kHeldSixteenths = 13;

// A multiprocessor's CTAs start a cycle apart for so many bytes of their tile. That saves up to a twentieth,
// and on an H200 a tenth. A launch of one wave would take up to a twelfth longer, unless it is a meeting with
// more CTAs than these on a multiprocessor.
inline constexpr uint8_t kStaggerBytesPerCycle = 13;
inline constexpr uint32_t kMostUnstaggeredCtas = 2;
// A meeting of several waves gains up to a twentieth more from this, after an activation or with NVFP4's
// transpose.
inline constexpr uint8_t kBusyStaggerBytesPerCycle = 11;
// A cast of one wave under blocks gains up to a twentieth from this, if no more than half the multiprocessors
// have a further CTA.
inline constexpr uint8_t kUnevenStaggerBytesPerCycle = 22;
// A cast would lose too, if it follows its amax and has fewer waves than these.
inline constexpr uint32_t kLeastWavesAfterAmax = 3;

// In meetings and under tickets, a CTA's turn to end follows the last by this share of the usual time between
// two. That saves up to a seventh. A launch of fewer waves would take up to a twelfth longer.
inline constexpr uint32_t kTurnPercent = 95;
inline constexpr uint32_t kLeastWavesForTurns = 3;

// A CTA that looks ahead does so by this share of a wave, which is a little past those that have started
// since its own start. A launch of fewer waves would take up to a twentieth longer.
inline constexpr uint32_t kLeadPercent = 60;
inline constexpr uint32_t kLeastWavesForLead = 3;
// Under offsets that is so many rows for each row of patches, some of which are short or empty.
inline constexpr uint32_t kLiveRowsPerPatch = 100;

// RMSNorm asks L2 for the row about this far ahead, because its CTAs spend long without a load in flight.
// That saves a tenth; twice as far is too much for L2.
inline constexpr int kPrefetchBytes = 4 << 20;
// The first CTAs start together, and would ask for each other's rows, so none asks before about this much of
// the input.
inline constexpr int kUnprefetchedBytes = 8 << 20;

}  // namespace pdlq::tuning
