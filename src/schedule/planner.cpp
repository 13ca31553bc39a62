#include "schedule/planner.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "check/error.h"
#include "schedule/choice.h"
#include "schedule/grids.h"
#include "schedule/head_start.h"
#include "schedule/table.h"
#include "schedule/tilings.h"
#include "schedule/tuning.h"

namespace pdlq {
namespace {

// Half of CUDA's limit on a grid, which leaves room for the lag.
constexpr uint32_t kMostCtas = 1U << 30;

// Whether the pass must hold its rows whole, and they are too long for the registers of a list's kernel.
bool has_long_rows(Pass pass, const Item& item) {
  const Recipe& recipe = item.scheme.recipe;
  return pass == Pass::kCast && item.job.cols > tuning::kRows.most_threads * tuning::kRows.chunks * kChunk &&
         (recipe.per_row() || recipe.normalizes());
}

// A quicker test, which suffices for sharing a launch.
bool are_alike(Pass pass, const Item& one, const Item& other) {
  return pass == Pass::kClear || (one.scheme == other.scheme && one.aligned == other.aligned &&
                                  has_long_rows(pass, one) == has_long_rows(pass, other));
}

uint32_t lag_of(const Launch& launch, std::span<const Member> members) {
  const Kernel& kernel = launch.kernel;
  const int64_t tile_bytes = int64_t{step_bytes(kernel.tiling, kernel.scheme.type)} * kernel.tiling.chunks;
  const int64_t largest =
      std::ranges::max(members, {}, [](const Member& member) { return member.family.count; }).family.count;
  const int64_t lag =
      std::max(largest + tuning::kLeastSlackBytes / tile_bytes, tuning::kLeastLagBytes / tile_bytes);
  return static_cast<uint32_t>(std::min<int64_t>(lag, launch.ctas));
}

// The tensors that share a dynamic amax.
struct Family {
  Workload workload;
  bool aligned = true;
  bool held = true;  // takes its amax and its cast in one launch
};

struct Room {
  Scheme scheme;
  bool aligned;
  size_t tensors = 0;
  Capacity capacity = {};
  bool scouts = false;
};

// Whether a family is better off in one launch.
bool fits(const Room& room, const Item& first, const Workload& family, bool is_alone) {
  const Scheme& scheme = first.scheme;
  if (family.tensors > room.tensors) return false;
  const int64_t bytes = family.bytes(scheme);
  if (scheme.recipe.searches != 0 && bytes > tuning::kMostSearchedBytes) return false;
  switch (scheme.segments) {
    case Segments::kNone:
      if (room.scouts)
        return bytes <= tuning::kMostScoutedBytes && room.capacity.holds(family, tuning::kMostScoutedRooms);
      // Otherwise a family that the GPU cannot hold is measured twice. Only a list gains from that, as L2
      // would lose its tensors between two launches, and not after an activation, or if it is too large even
      // for patches.
      return bytes <= tuning::kMostHeldBytes &&
             (room.capacity.holds(family) || (!is_alone && !combines(scheme) && !room.capacity.in_patches));
    case Segments::kOffsets:
      return bytes <= (room.scouts ? tuning::kMostScoutedSegmentBytes : tuning::kMostHeldBytes) *
                          first.job.segment_count;
    // Most rows are dead, so their number says nothing of a segment's size.
    case Segments::kCounts: return true;
  }
  __builtin_unreachable();
}

class Planner {
 public:
  Planner(const Group& group, const Policy& policy) : group_(group), policy_(policy) {}

  Schedule run() && {
    const Operation operation = group_.operation;
    const bool clears = std::ranges::any_of(group_.items, needs_clear);
    schedule_.members.reserve(group_.items.size() * (clears ? 2 : 1));
    if (clears) {
      find_families();
      if (!is_one_cluster()) add_pass(Pass::kClear, needs_clear);
      add_pass(Pass::kAmaxThenCast, [&](const Item& item) { return held(item); });
      // Next to its cast, which then finds some of the input in L2.
      add_pass(Pass::kAmax, [&](const Item& item) { return needs_amax(operation, item) && !held(item); });
    }
    add_pass(operation == Operation::kDequantize ? Pass::kDequantize : Pass::kCast,
             [&](const Item& item) { return needs_cast(operation, item) && !held(item); });
    if (clears) plan_head_start(group_, policy_.gpu, schedule_);
    return std::move(schedule_);
  }

 private:
  [[nodiscard]] const Item& item_of(const Member& member) const { return group_.items[member.item]; }
  [[nodiscard]] bool held(const Item& item) const { return item.dynamic && families_[item.family].held; }

  // A held family stays together.
  [[nodiscard]] bool aligned(const Item& item) const {
    return held(item) ? families_[item.family].aligned : item.aligned;
  }

  [[nodiscard]] std::optional<Kernel> choose(Pass pass, Scheme scheme, bool is_aligned,
                                             Workload workload) const {
    workload.is_lone = workload.tensors == 1 &&
                       (policy_.fuses || (group_.items.size() == 1 && group_.items[0].twins.size() == 0));
    scheme.unaligned = is_aligned ? 0 : 1;
    return choose_kernel(pass, scheme, workload, policy_.gpu, policy_.fuses && group_.items.size() == 1);
  }

  // A CTA may wait only for CTAs of its own launch, so a held family must fit in one.
  void find_families() {
    families_.resize(group_.items.size());
    for (const Item& item : group_.items) {
      if (!item.dynamic) continue;
      Family& family = families_[item.family];
      family.workload.add(item.job, 1);
      family.aligned = family.aligned && item.aligned;
      const Item& first = group_.items[item.family];
      family.held = family.held && !item.empty() && !item.is_absorbed &&
                    (&item == &first || item.scheme == first.scheme);
    }
    const bool is_alone = group_.items.size() == 1;
    std::optional<Room> room;
    bool any_has_sides = false;
    for (size_t index = 0; index < families_.size(); ++index) {
      Family& family = families_[index];
      const Item& first = group_.items[index];
      if (family.workload.tensors == 0 || !family.held) continue;
      if (!room || room->scheme != first.scheme || room->aligned != family.aligned)
        room = room_for(first.scheme, family.aligned, is_alone ? family.workload : Workload{});
      family.held = fits(*room, first, family.workload, is_alone) && sides_agree(index) &&
                    (first.scheme.segments == Segments::kNone ||
                     choose(Pass::kAmaxThenCast, first.scheme, family.aligned, family.workload));
      any_has_sides = any_has_sides || has_both_sides(first.scheme.recipe);
    }
    if (any_has_sides) settle_sides();
  }

  // All families with both sides meet or none does, since a list that is split pays for four launches.
  void settle_sides() {
    const auto has_sides = [&](size_t index) {
      return families_[index].workload.tensors != 0 && has_both_sides(group_.items[index].scheme.recipe);
    };
    const auto all = std::views::iota(size_t{0}, families_.size());
    if (std::ranges::all_of(all, [&](size_t index) { return !has_sides(index) || families_[index].held; }))
      return;
    for (const size_t index : all) {
      if (has_sides(index)) families_[index].held = false;
    }
  }

  // One meeting finds the amaxes of both sides, so the plain one's family must have no further tensor.
  [[nodiscard]] bool sides_agree(size_t family) const {
    return !has_both_sides(group_.items[family].scheme.recipe) ||
           families_[group_.items[family - 1].family].workload.tensors == families_[family].workload.tensors;
  }

  // What one launch holds of such tensors. A call's only one, `lone`, may have a kernel of its own.
  [[nodiscard]] Room room_for(const Scheme& scheme, bool is_aligned, const Workload& lone) const {
    const std::optional<Kernel> kernel = choose(Pass::kAmaxThenCast, scheme, is_aligned, lone);
    if (!kernel) return {scheme, is_aligned};
    return {scheme, is_aligned, most_tensors(*kernel), capacity_of(*kernel, policy_.gpu),
            kernel->tiling.scouts() && !kernel->tiling.shuns_scouts};
  }

  // Such a launch finds its amax on the chip, and so needs nothing cleared.
  [[nodiscard]] bool is_one_cluster() const {
    if (group_.items.size() != 1 || !held(group_.items.front())) return false;
    const Family& family = families_.front();
    return choose(Pass::kAmaxThenCast, group_.items.front().scheme, family.aligned, family.workload)
        ->tiling.clusters;
  }

  [[nodiscard]] bool fuses(Pass pass) const { return policy_.fuses || pass == Pass::kClear; }

  [[nodiscard]] size_t most_tensors(const Kernel& kernel) const {
    return fuses(kernel.pass()) ? table_room(kernel, policy_.tables_in_memory) : 1;
  }

  template <class Predicate>
  void add_pass(Pass pass, Predicate takes_part) {
    std::vector<Member>& members = schedule_.members;
    size_t next = members.size();
    const Item* leader = nullptr;
    bool uniform = true;
    for (uint32_t index = 0; const Item& item : group_.items) {
      if (takes_part(item)) {
        if (leader == nullptr) leader = &item;
        uniform = uniform && are_alike(pass, item, *leader);
        const auto copies = static_cast<uint32_t>(1 + item.twins.size());
        for (uint32_t copy = 0; copy < (fuses(pass) ? 1 : copies); ++copy)
          members.emplace_back(index, copy, fuses(pass) ? copies : 1);
      }
      ++index;
    }
    const std::span<Member> added = std::span(members).subspan(next);
    const auto family_of = [&](const Member& member) { return item_of(member).family; };
    if (pass == Pass::kAmaxThenCast && !std::ranges::is_sorted(added, {}, family_of))
      std::ranges::stable_sort(added, {}, family_of);

    if (!fuses(pass)) {
      while (next < members.size()) next = add_launches(pass, next, 1);
    } else if (uniform) {
      if (!added.empty()) add_launches(pass, next, added.size());
    } else {
      for (const size_t count : gather(pass, added)) next = add_launches(pass, next, count);
    }
  }

  // Makes the members that are to share a kernel neighbours, in the order in which their schemes first
  // appear, and returns how many each kernel has. A tensor that is unaligned or has long rows sends its
  // kernel to slower code, so it goes apart where the others are large enough to pay for a launch.
  std::vector<size_t> gather(Pass pass, std::span<Member> members) const {
    struct Bucket {
      Scheme scheme;
      std::vector<Member> members;
      Workload usual;
    };
    const auto is_usual = [&](const Member& member) {
      return aligned(item_of(member)) && !has_long_rows(pass, item_of(member));
    };
    std::vector<Bucket> buckets;
    for (const Member& member : members) {
      const Item& item = item_of(member);
      const Scheme scheme = scheme_under(pass, item.scheme);
      auto bucket = std::ranges::find(buckets, scheme, &Bucket::scheme);
      if (bucket == buckets.end()) bucket = buckets.insert(bucket, {scheme});
      bucket->members.push_back(member);
      if (is_usual(member)) bucket->usual.add(item.job, member.copies);
    }
    std::vector<size_t> counts;
    auto next = members.begin();
    for (Bucket& bucket : buckets) {
      size_t apart = 0;
      if (bucket.usual.values >= tuning::kLeastValuesApart)
        apart = std::ranges::stable_partition(bucket.members, is_usual).size();
      counts.push_back(bucket.members.size() - apart);
      if (apart != 0) counts.push_back(apart);
      next = std::ranges::copy(bucket.members, next).out;
    }
    return counts;
  }

  // Runs `count` members from `first` on under one kernel, and returns the index of the member after them.
  size_t add_launches(Pass pass, size_t first, size_t count) {
    Workload workload;
    bool all_aligned = true;
    for (const Member& member : std::span(schedule_.members).subspan(first, count)) {
      workload.add(item_of(member).job, member.copies);
      all_aligned = all_aligned && aligned(item_of(member));
    }
    const Scheme scheme = scheme_under(pass, item_of(schedule_.members[first]).scheme);
    const std::optional<Kernel> kernel = choose(pass, scheme, all_aligned, workload);
    if (!kernel) throw Error(PDLQ_ERROR_INTERNAL, "no CUDA kernel was compiled for this recipe");

    const int shared_bytes = shared_bytes_for(*kernel, workload.widest, policy_.gpu);
    const uint32_t resident = resident_ctas(*kernel, shared_bytes, policy_.gpu);
    const size_t later = schedule_.members.size() - first - count;
    while (first + later < schedule_.members.size()) {
      Launch& launch = schedule_.launches.emplace_back(Launch{
          .kernel = *kernel, .first_member = first, .resident = resident, .shared_bytes = shared_bytes});
      fill(launch, later);
      if (launch.member_count == 0)
        throw Error(PDLQ_ERROR_INTERNAL, "a family does not fit in its kernel's table");
      if (kernel->tiling.tickets) launch.lag = lag_of(launch, schedule_.members_of(launch));
      launch.table = table_form(launch, policy_.tables_in_memory);
      if (launch.table == TableForm::kPair)
        launch.ctas = 2 * std::ranges::max(schedule_.members_of(launch), {}, &Member::ctas).ctas;
      if (launch.table == TableForm::kMemory)
        launch.resident = resident_ctas(*kernel, shared_bytes, policy_.gpu, launch.table);
      launch.reads = cache_for(*kernel, workload);
      const Item& leader = item_of(schedule_.members[first]);  // one with segments has a launch to itself
      launch.stagger = stagger_for(launch, policy_.gpu, leader.dynamic);
      launch.guessers = guessers_for(*kernel, leader);
      first += launch.member_count;
    }
    return first;
  }

  // Takes members until one does not fit, or only `later` are left.
  void fill(Launch& launch, size_t later) {
    const size_t room = most_tensors(launch.kernel);
    std::vector<Member>& members = schedule_.members;
    TileRange family = {};
    for (size_t at = launch.first_member; at + later < members.size() && launch.tensors < room; ++at) {
      const Item& item = item_of(members[at]);
      const uint32_t ctas = ctas_for(launch.kernel, item, launch.resident);
      size_t fitting = room - launch.tensors;
      if (launch.ctas + uint64_t{ctas} * members[at].copies > kMostCtas)
        fitting = std::min<size_t>(fitting, (kMostCtas - launch.ctas) / ctas);
      if (fitting == 0) break;
      if (held(item) && launch.kernel.pass() == Pass::kAmaxThenCast && item.family == members[at].item) {
        const uint32_t relatives = families_[item.family].workload.tensors;
        family = {launch.ctas, ctas};
        for (const Member& relative : std::span(members).subspan(at + 1, relatives - 1))
          family.count += ctas_for(launch.kernel, item_of(relative), launch.resident);
        if (relatives > fitting || family.count > kMostCtas - launch.ctas) break;
      }
      if (members[at].copies > fitting) split(at, static_cast<uint32_t>(fitting));

      Member& member = members[at];
      member.ctas = ctas;
      member.family = family;
      launch.member_count += 1;
      launch.tensors += member.copies;
      launch.ctas += member.copies * ctas;
      launch.depends = launch.depends || waits_for_clear(item);
    }
  }

  // Leaves a member `copies`, and makes the rest the next member.
  void split(size_t at, uint32_t copies) {
    std::vector<Member>& members = schedule_.members;
    const Member rest = {members[at].item, members[at].first_copy + copies, members[at].copies - copies};
    members[at].copies = copies;
    members.insert(members.begin() + static_cast<ptrdiff_t>(at) + 1, rest);
  }

  const Group& group_;
  const Policy& policy_;
  std::vector<Family> families_;  // indexed by their first member
  Schedule schedule_;
};

}  // namespace

Schedule make_schedule(const Group& group, const Policy& policy) { return Planner(group, policy).run(); }

}  // namespace pdlq
