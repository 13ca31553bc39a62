#include "schedule/choice.h"

#include <algorithm>

#include "model/placement.h"
#include "schedule/candidates.h"
#include "schedule/table.h"
#include "schedule/teams.h"
#include "schedule/tuning.h"
#include "schedule/variants.h"

namespace pdlq {
namespace {

// Of strips, patches or shards.
int values_per_cta(const Tiling& tiling) {
  return tiling.conveys() ? tiling.bays * kPatch * kPatch : tiling.threads * tiling.chunks * kChunk;
}

// Whether patches above each other may write to the same sectors.
bool may_share_sectors(const Scheme& scheme, const Workload& workload) {
  const bool may_end_anywhere =
      scheme.segments == Segments::kOffsets && (1 << scheme.recipe.pad_shift) < kSector;
  return scheme.recipe.writes_transposed() && (workload.ragged || may_end_anywhere);
}

// The patches above each other that gain from writing their shared sectors in step.
int ragged_cluster(const Kernel& kernel, const Workload& workload) {
  const Scheme& scheme = kernel.scheme;
  const Recipe& recipe = scheme.recipe;
  if (kernel.pass() != Pass::kCast || kernel.tiling.cut != Cut::kPatches || kernel.variant->strides() ||
      !may_share_sectors(scheme, workload) || traits_of(recipe.element).bits != 8 || recipe.differentiates())
    return 1;
  const bool has_segments_of_blocks = scheme.segments == Segments::kOffsets && !recipe.per_tensor();
  if (workload.tallest < (has_segments_of_blocks ? tuning::kLeastClusteredSegmentRows : kPatch)) return 1;
  if (!combines(scheme) && recipe.stochastic == 0) return tuning::kRaggedCluster;
  const bool is_large =
      workload.tallest >= tuning::kLeastBusyClusterRows && workload.values >= tuning::kLeastBusyClusterValues;
  return recipe.per_tensor() || is_large ? tuning::kBusyRaggedCluster : 1;
}

// The CTAs that run at once, of a kernel whose shared memory does not depend on its rows.
int64_t wave_of(const Kernel& kernel, const Gpu& gpu) {
  return resident_ctas(kernel, shared_bytes_for(kernel, 0, gpu), gpu);
}

// Whether a CTA has a multiprocessor to itself. Under both_halves that is so on every GPU but sm_90, and
// memory would rest during the transposes.
bool runs_alone(const Kernel& kernel, const Gpu& gpu) { return wave_of(kernel, gpu) == gpu.multiprocessors; }

// Whether a lone tensor should go to a later variant, since its CTAs could not all run at once.
bool overflows(const Kernel& kernel, const Workload& workload, const Gpu& gpu) {
  const Tiling& tiling = kernel.tiling;
  const bool is_brief_meeting =
      kernel.pass() == Pass::kAmaxThenCast && tiling.is_bounded() && !tiling.clusters;
  if (!workload.is_lone || !(tiling.is_one_wave || is_brief_meeting)) return false;
  if (tiling.cut != Cut::kRows) return !capacity_of(kernel, gpu).holds(workload);
  return workload.rows << team_shift(tiling, kernel.scheme.recipe, workload.widest) >
         wave_of(kernel, gpu) * seats_of(tiling);
}

// A launch of one wave, or of one family, has no later CTAs to make room for.
bool gains_from_early_casts(const Kernel& kernel, const Workload& workload, const Gpu& gpu) {
  return workload.families() > 1 && workload.patches > wave_of(kernel, gpu) &&
         workload.patches >= tuning::kLeastEarlyPatches * workload.families();
}

// With the transpose, a compact patch is slower than one of the three that fit otherwise. A short launch
// gains by a fourth only if those would not hold it, nor two of its families at once.
bool gains_from_compact_transposes(const Kernel& kernel, const Workload& workload, const Gpu& gpu) {
  const int64_t others = wave_of(kernel, gpu) * 3 / 4;
  return workload.values >= tuning::kLeastCompactTransposedValues ||
         (workload.patches > others && 2 * workload.patches > others * workload.families());
}

bool gains_from_shards(const Kernel& kernel, const Workload& workload, const Gpu& gpu) {
  const bool is_ragged = workload.ragged || workload.rows % kChunk != 0;
  if (workload.values == 0 || (is_ragged && !kernel.tiling.takes_ragged)) return false;
  if (!combines(kernel.scheme) || !kernel.scheme.recipe.has_whole_scale()) return true;
  // The rest gain only if the busiest multiprocessor then has fewer values.
  const int64_t parts = kPatch * kPatch / values_per_cta(kernel.tiling);
  const auto busiest = [&](int64_t ctas) { return (ctas + gpu.multiprocessors - 1) / gpu.multiprocessors; };
  return busiest(workload.patches * parts) < busiest(workload.patches) * parts;
}

bool is_among(const Bulk& bulk, const Workload& workload) {
  return workload.values >= bulk.least_values && workload.rows >= bulk.least_rows &&
         workload.widest >= bulk.least_cols && workload.widest <= bulk.most_cols;
}

// Whether the widest row is at most so many sixteenths of the next power of two.
bool fills_at_most(int sixteenths, const Workload& workload) {
  const auto cols = static_cast<uint32_t>(workload.widest);
  return int64_t{cols} * 16 <= int64_t{std::bit_ceil(cols)} * sixteenths;
}

bool has_wide_rows(const Workload& workload) { return workload.widest > tuning::kMostNarrowNormCols; }

bool has_enough_values(const Tiling& tiling, const Workload& workload) {
  const int sixteenths = has_wide_rows(workload) ? tuning::kWideSparseSixteenths : tuning::kSparseSixteenths;
  return workload.values >= tiling.least_values ||
         (workload.values >= tiling.least_sparse_values && fills_at_most(sixteenths, workload));
}

bool gains_from_three_chunks(const Workload& workload, const Gpu& gpu) {
  constexpr int kThreeQuarters = 12;  // a fuller row would need as large a team as with two chunks
  const bool is_one_wave =
      has_wide_rows(workload) && workload.rows <= int64_t{gpu.multiprocessors} * tuning::kWideNormRowsAtOnce;
  return fills_at_most(kThreeQuarters, workload) && !is_one_wave;
}

bool fills_patches(const Tiling& tiling, const Workload& workload) {
  const bool may_be_short = tiling.measures_ahead && workload.widest >= tuning::kLeastShortPatchCols;
  const int percent = may_be_short ? tuning::kLeastShortPatchPercent : tuning::kLeastPatchPercent;
  return workload.values / kPatch / kPatch * 100 >= workload.patches * percent;
}

bool gains_from_conveyor(const Kernel& kernel, const Workload& workload) {
  const auto room = static_cast<int64_t>(table_room(kernel, false));
  const bool has_short_launches = workload.tensors > room && workload.values / workload.tensors * room <
                                                                 tuning::kLeastSplitConveyedValues;
  // A step takes about as long however little of its patch is there.
  if (has_short_launches || !fills_patches(kernel.tiling, workload)) return false;
  const bool is_uneven = kernel.scheme.segments != Segments::kNone ||
                         (workload.ragged && workload.widest >= tuning::kLeastConveyedCols);
  const bool has_large_families = workload.values >= tuning::kLeastConveyedValues &&
                                  workload.families() >= tuning::kLeastConveyedFamilies &&
                                  workload.patches >= tuning::kLeastConveyedPatches * workload.families();
  return has_large_families || (combines(kernel.scheme) && is_uneven);
}

bool fits_conveyor(const Kernel& kernel, const Workload& workload, const Gpu& gpu) {
  // The planner holds no family of nearly so many tiles. But only the device knows how much of a tensor one
  // segment has, and each such tensor has a launch of its own.
  const bool are_bounded = kernel.scheme.segments == Segments::kNone ||
                           (workload.tensors == 1 && workload.patches <= tuning::kMostConveyedTiles &&
                            workload.most_segments <= tuning::kMostConveyedSegments);
  return are_bounded && workload.longest_stride <= tuning::kMostConveyedStride &&
         shared_bytes_for(kernel, 0, gpu) + reserved_shared_bytes(kernel) <=
             gpu.shared_bytes_per_cta + kDriverSharedBytes;
}

// For the tilings that only some workloads gain by, depending on the GPU.
bool is_worth_it(const Kernel& kernel, const Workload& workload, const Gpu& gpu) {
  const Tiling& tiling = kernel.tiling;
  if (tiling.both_halves) return !runs_alone(kernel, gpu);
  if (tiling.cut == Cut::kShards) return gains_from_shards(kernel, workload, gpu);
  if (tiling.casts_early) return gains_from_early_casts(kernel, workload, gpu);
  if (tiling.conveys()) return gains_from_conveyor(kernel, workload) && fits_conveyor(kernel, workload, gpu);
  if (tiling.is_compact && kernel.scheme.recipe.writes_transposed())
    return gains_from_compact_transposes(kernel, workload, gpu);
  return true;
}

bool needs_strides(const Tiling& tiling, const Workload& workload) {
  return workload.most_segments > tuning::kMostUnstridedSegments ||
         (tiling.cut == Cut::kPatches && workload.most_empty_patches > tuning::kMostEmptyPatches);
}

bool suits(const Variant& variant, const Recipe& recipe, const Workload& workload) {
  const Tiling& tiling = variant.tiling;
  // A cluster is one row's team, whose size follows the tensor's width.
  if (tiling.clusters && workload.tensors > 1) return false;
  if (tiling.both_sides != has_both_sides(recipe)) return false;
  if (tiling.both_halves && workload.widths % (2 * kPatch) != 0) return false;
  if (tiling.is_static && !workload.is_static) return false;
  if (!has_enough_values(tiling, workload) || workload.widest < tiling.least_cols ||
      workload.widest > tiling.most_cols || is_among(tiling.leaves, workload))
    return false;
  if (tiling.cut == Cut::kPatches && can_run(Cut::kStrips, variant.pass, recipe) &&
      (workload.values <= tuning::kMostUnpatchedValues || !fills_patches(tiling, workload)))
    return false;
  if (variant.walks_segments() && !variant.strides() && needs_strides(tiling, workload)) return false;
  const int64_t room = tiling.cut == Cut::kPatches ? workload.patches * kPatch * kPatch : workload.values;
  if (tiling.is_bounded())
    return (workload.is_lone || variant.tables.has(TableForm::kSmall) ||
            (workload.tensors == 2 && variant.tables.has(TableForm::kPair))) &&
           room <= tiling.most_values;
  // One that takes a tensor at a time runs a list as a chain, which suits only large ones. Segments have no
  // other.
  const bool chains = variant.tables.bits == variants::kOne.bits && workload.tensors > 1;
  return !chains || variant.walks_segments() ||
         workload.values >= tuning::kLeastValuesApart * workload.tensors;
}

}  // namespace

Scheme scheme_under(Pass pass, Scheme scheme) {
  if (pass != Pass::kClear && pass != Pass::kAmax) return scheme;
  if (pass == Pass::kClear) scheme = {.type = Type::kBf16};
  Recipe& recipe = scheme.recipe;
  recipe = {.block = {kWholeShift, kWholeShift},
            .transposed = has_both_sides(recipe) ? Transposed::kAlso : Transposed::kNo,
            .prologue = recipe.prologue,
            .saturates = recipe.saturates,
            .pad_shift = recipe.pad_shift,
            .hadamard = recipe.hadamard};
  scheme.caps_amax = 0;
  return scheme;
}

std::optional<Kernel> choose_kernel(Pass pass, const Scheme& scheme, const Workload& workload, const Gpu& gpu,
                                    bool alone) {
  for (const Variant& variant : variants_for(pass, scheme)) {
    const Tiling& tiling = variant.tiling;
    if (!can_run(tiling.cut, pass, scheme.recipe) || !suits(variant, scheme.recipe, workload)) continue;
    if (tiling.joins_segments && !segments_join(scheme)) continue;
    if (tiling.chunks == 3 && !gains_from_three_chunks(workload, gpu)) continue;
    if (pass == Pass::kAmaxThenCast && tiling.clusters && !alone) continue;
    Kernel kernel = {&variant, scheme, tiling};
    if (!is_worth_it(kernel, workload, gpu)) continue;
    if (gpu.has_pdl) kernel.cluster = ragged_cluster(kernel, workload);
    if (tiling.most_threads != tiling.threads && !hold_a_team(kernel, workload, gpu)) continue;
    if (!overflows(kernel, workload, gpu)) return kernel;
  }
  return std::nullopt;
}

int reserved_shared_bytes(const Kernel& kernel) {
  if (kernel.tiling.conveys()) return tuning::kConveyorBytes;
  // These have no SegmentIndex. The largest of the rest are a ScaleStage and WideColumns, of 2 KiB each, and
  // the table of Factors.
  if (kernel.tiling.cut == Cut::kPatches && !kernel.variant->strides())
    return kernel.tiling.widens_columns || kernel.tiling.encodes_pairs ? 6 << 10 : 4 << 10;
  return kernel.scheme.segments == Segments::kNone ? 3 << 10 : kMostReservedSharedBytes;
}

int shared_bytes_for(const Kernel& kernel, int cols, const Gpu& gpu) {
  const Tiling& tiling = kernel.tiling;
  const Type staged = staged_type(tiling, kernel.scheme);
  if (tiling.cut == Cut::kPatches || tiling.cut == Cut::kBands) {
    // A launch can limit the CTAs on a multiprocessor only by asking for room that they do not use.
    const int share = gpu.shared_bytes_per_multiprocessor / (tuning::kMostRaggedCtas + 1);
    const int quarters = (tiling.is_compact ? 3 : 4) + (tiling.both_halves ? 2 : 0);
    return std::max(values_per_cta(tiling) * size_of(staged) / 4 * quarters, kernel.cluster > 1 ? share : 0);
  }
  if (tiling.cut == Cut::kShards) return shard_bytes(tiling);
  if (tiling.cut != Cut::kLongRows) return 0;
  const int step = step_bytes(tiling, staged);
  const int most = std::min(tuning::kMostRowBytes, gpu.shared_bytes_per_cta - reserved_shared_bytes(kernel));
  return std::min(row_steps(tiling, kernel.scheme.recipe, cols), most / step) * step;
}

uint32_t resident_ctas(const Kernel& kernel, int shared_bytes, const Gpu& gpu, TableForm form) {
  const int registers =
      kernel.variant->registers + gpu.spare_registers + (form == TableForm::kMemory ? kRegistersForJob : 0);
  const int each =
      std::min(resident_threads(registers) / kernel.tiling.threads,
               gpu.shared_bytes_per_multiprocessor / (shared_bytes + reserved_shared_bytes(kernel)));
  return static_cast<uint32_t>(std::max(each, 1) * gpu.multiprocessors);
}

int shared_bytes_in_use(const Launch& launch, const Gpu& gpu) {
  return static_cast<int>(launch.resident) / gpu.multiprocessors *
         (launch.shared_bytes + reserved_shared_bytes(launch.kernel));
}

Capacity capacity_of(const Kernel& kernel, const Gpu& gpu) {
  return {wave_of(kernel, gpu) * values_per_cta(kernel.tiling), kernel.tiling.cut != Cut::kStrips};
}

}  // namespace pdlq
