// The constants that trade one kind of speed on a GPU for another. None of them changes a byte of output. The
// measurements are of an H100, unless they name another GPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pdlq::tuning {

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
// A tiling that owns_rows gains from one on so many shorter rows too. On more it loses between two GEMMs.
inline constexpr int kMostSplitShortRows = 8;

// A CTA of this many threads has a multiprocessor to itself. Halving it saves up to a quarter, unless such
// CTAs fill the GPU once, to at least this share.
inline constexpr int kWholeProcessorThreads = 1024;
inline constexpr int kLeastWholeProcessorPercent = 75;

// Gated rows of that many threads or more take CTAs of this size if they overflow the GPU. That evens out the
// waves, and saves up to a sixth.
inline constexpr int kMostGatedThreads = 256;

// A cluster is trimmed only to this share of its threads, or less. Trimming fewer gains nothing.
inline constexpr int kMostTrimmedPercent = 75;

// A row is sparse if it has at most so many sixteenths of the next power of two.
inline constexpr int kSparseSixteenths = 11;
// With two chunks a thread, a multiprocessor holds only this many wider rows, so they are sparse at up to
// this fill. But while they all run at once, three chunks take up to a twelfth longer.
inline constexpr int kMostNarrowNormCols = 8192;
inline constexpr int kWideNormRowsAtOnce = 2;
inline constexpr int kWideSparseSixteenths = 12;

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
// On an H200, half a wave of CTAs is quicker if the tiles that the caller expects are at most this share of
// them. A quarter of a wave gains little more, and loses twice as much on a wrong guess.
inline constexpr int kMostExpectedPercent = 90;
// A router's fullest expert is taken to have this share of the average one's rows, and so many more.
inline constexpr int kFullestSlabPercent = 250;
inline constexpr int kFullestSlabRows = 4;

// A clear asks L2 for this much of the next launch's input, which saves about 0.6 us. Each of its CTAs asks
// for so much, and so lasts about as long as that launch takes to start.
inline constexpr int kHeadStartBytes = 4 << 20;
inline constexpr uint32_t kFetcherBytes = 64 << 10;
// L2 may well have all of a smaller input, whose call would then take up to 0.7 us longer.
inline constexpr int64_t kLeastHeadStartInput = 10 << 20;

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

// The scale search computes for so long that memory rests, and two launches are quicker from here on.
inline constexpr int64_t kMostSearchedBytes = 8 << 20;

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
// A meeting to NVFP4, or after an activation, gains up to twice that if its families average this much, and
// so compute for long at a time. A lone one would be scouted, and lose up to a twentieth.
inline constexpr int64_t kLeastEvictedFamilyBytes = 5 << 20;

// Under tickets a cast trails its tile's amax by this much input, and its family's last amax by this much.
// With less it waits, and with more L2 has lost the tile: 2 MiB either way takes 3% longer.
inline constexpr int64_t kLeastLagBytes = 11 << 20;
inline constexpr int64_t kLeastSlackBytes = 3 << 20;

// With the transpose, compact patches take up to a tenth longer on small families of fewer values in all.
inline constexpr int64_t kLeastCompactTransposedValues = 3 << 23;

// A conveyor has a bit of shared memory for each tile of a family, and 32-bit offsets within a patch.
inline constexpr uint32_t kMostConveyedTiles = 20 << 10;
inline constexpr int64_t kMostConveyedStride = 1 << 23;
// It lists the segments only once.
inline constexpr int kMostConveyedSegments = 256;
// It saves up to a seventh on so many values in so many families, which average so many patches. After SwiGLU
// it saves up to a fifth on segments too, and on ragged lists this wide. Elsewhere it takes up to a fifth
// longer.
inline constexpr int64_t kLeastConveyedValues = 1 << 25;
inline constexpr int kLeastConveyedFamilies = 4;
inline constexpr int64_t kLeastConveyedPatches = 256;
inline constexpr int kLeastConveyedCols = 640;
// Its launches cannot overlap, so a list that takes several needs so many values in a full one.
inline constexpr int64_t kLeastSplitConveyedValues = 1 << 26;
// Its board and the rest of what its CTA has beside the bays.
inline constexpr int kConveyorBytes = 36 << 10;

// A CTA that has looked this often for its family's amax stops waiting for CTAs that may not have started.
inline constexpr uint32_t kPatience = 128;
// Scouting takes time, so it looks once more for so many of its family's tiles.
inline constexpr uint32_t kScoutedTilesPerLook = 32;

// An early cast waits for all tiles but one in so many. Starting sooner gains less than its repeats cost.
inline constexpr uint32_t kTilesPerStraggler = 8;
// Families that average fewer patches than these would take up to a twentieth longer with one.
inline constexpr int64_t kLeastEarlyPatches = 96;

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
