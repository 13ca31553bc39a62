// The ways in which a CTA comes by its tiles. `Compiled` is a variant, as variants/compile.cuh presents it.
#pragma once

#include "cuda/grid/holding.cuh"
#include "cuda/grid/offsets.cuh"
#include "cuda/grid/segments.cuh"
#include "cuda/grid/shares.cuh"
#include "cuda/grid/spacing.cuh"
#include "cuda/grid/tables.cuh"
#include "cuda/grid/tickets.cuh"
#include "cuda/stages/patch_place.cuh"

namespace pdlq::cuda {

template <class Compiled>
inline constexpr bool kMeets =
    Compiled::kPass == Pass::kAmaxThenCast && !Compiled::kTiling.clusters && !Compiled::kTiling.tickets;

template <class Compiled, class Table>
inline constexpr bool kLanesReadJob = Compiled::kTiling.lanes_read_job && std::same_as<Table, LargeTable>;

template <class Compiled>
PDLQ_DEVICE Tile tile_of(const Header& header, const Found& found) {
  const Scheme scheme = Compiled::scheme(header);
  return {scheme,
          Compiled::tiling(),
          found.job,
          only_segment(scheme, found.job),
          found.cta,
          found.ctas,
          found.reciprocal,
          header.shared_bytes,
          Compiled::kTiling.cut == Cut::kPatches ? header.reads : Cache::kNormal};
}

// An amax goes backwards where it can, so that L2 holds the tiles that its cast starts with.
template <class Compiled, class Table>
PDLQ_DEVICE uint32_t own_cta() {
  if (Compiled::kPass == Pass::kAmax && !Compiled::kStrides) return gridDim.x - 1 - blockIdx.x;
  // A CTA has one row of threads, which the compiler does not know.
  return blockIdx.x + (kLanesReadJob<Compiled, Table> ? threadIdx.y : 0);
}

// One tile for each CTA.
template <class Compiled, class Table>
class EachTile {
 public:
  PDLQ_DEVICE EachTile(const Table& table, Compiled::Holder& holder)
      : tile_(tile_of<Compiled>(table.header, table.find(own_cta<Compiled, Table>()))),
        body_(holder.body_for(tile_)) {}

  PDLQ_DEVICE void run() { run_pass<Compiled::kPass>(tile_, body_); }

 private:
  Tile tile_;
  Compiled::Body body_;
};

// Twins have equal shares of the CTAs, and a job that lacks only its buffers. The body points to that job, so
// it cannot be a member too (see Tile).
template <class Compiled>
class EachTile<Compiled, TwinTable> {
 public:
  PDLQ_DEVICE EachTile(const TwinTable& table, Compiled::Holder& holder)
      : table_(table), holder_(holder), job_(table.twins.job) {
    const uint32_t tensor = quotient(blockIdx.x, table.twins.reciprocal);
    const Twins::Buffers& buffers = table.twins.buffers[tensor];
    job_.values = buffers.values;
    job_.plain.codes = buffers.codes;
    job_.plain.scales = buffers.scales;
    cta_ = blockIdx.x - tensor * table.twins.ctas;
  }

  PDLQ_DEVICE void run() const {
    const Tile tile = tile_of<Compiled>(table_.header, {job_, cta_, table_.twins.ctas, job_.reciprocal});
    auto body = holder_.body_for(tile);
    run_pass<Compiled::kPass>(tile, body);
  }

 private:
  const TwinTable& table_;
  Compiled::Holder& holder_;
  Job job_;
  uint32_t cta_;
};

// A family's tensors are neighbours in the table, so its tiles are a run of the launch's.
template <class Compiled, class Table>
  requires kMeets<Compiled>
class EachTile<Compiled, Table> {
 public:
  PDLQ_DEVICE EachTile(const Table& table, Compiled::Holder& holder)
      : EachTile(table, holder, search(table, blockIdx.x, kGuesses)) {}

  PDLQ_DEVICE void run() const {
    const Rank rank = {blockIdx.x - family_.first, family_.count, table_.header.resident};
    const auto tile_at = [&](auto errand) PDLQ_INLINE {
      return tile_for(errand.is_own() ? blockIdx.x : family_.first + errand.number());
    };
    measure_then_cast<Compiled>(holder_, rank, tile_at, [&](const Tile& /*own*/) PDLQ_INLINE {
      const uint32_t lead = lead_of(rank.resident);
      if (kLooksAhead && lead != 0) prefetch_patch(tile_for(blockIdx.x + lead), 0);
    });
  }

 private:
  // A tile that waits in registers leaves none for the tensor's number, or for a quicker search.
  static constexpr bool kHasRegisters = Compiled::kTiling.cut == Cut::kPatches;
  static constexpr int kGuesses = kHasRegisters ? tuning::kMostGuesses : 0;
  // A second job from memory would cost the leanest variants one of a multiprocessor's five CTAs.
  static constexpr bool kLooksAhead = !Table::kInMemory || Compiled::kVariant.registers > 40;

  PDLQ_DEVICE EachTile(const Table& table, Compiled::Holder& holder, const Found& own)
      : table_(table), holder_(holder), family_(own.job.family), tensor_(own.tensor) {}

  [[nodiscard]] PDLQ_DEVICE Tile tile_for(uint32_t cta) const {
    uint32_t tensor = tensor_;
    if (Compiled::kCastsEarly) forget(tensor);  // it has no register for that one's place in the table
    return tile_of<Compiled>(table_.header,
                             kHasRegisters ? find_from(table_, tensor, cta) : table_.find(cta));
  }

  const Table& table_;
  Compiled::Holder& holder_;
  TileRange family_;
  uint32_t tensor_;
};

// The CTA with ticket t measures tile t, then casts tile t - lag, which L2 still holds. The lag is at least a
// family's tiles, so a CTA waits only for lower tickets; their holders are running and measure before they
// wait, so nothing deadlocks however few CTAs fit on the GPU.
template <class Compiled, class Table>
  requires(Compiled::kTiling.tickets)
class EachTile<Compiled, Table> {
 public:
  PDLQ_DEVICE EachTile(const Table& table, Compiled::Holder& holder) : table_(table), holder_(holder) {}

  PDLQ_DEVICE void run() const {
    const uint32_t ticket = take_ticket(table_.find(0).job);
    if (ticket < table_.header.ctas) measure(ticket);
    if (ticket < table_.header.lag) return;
    Tile tile = tile_of<Compiled>(table_.header, table_.find(ticket - table_.header.lag));
    tile.cache = Cache::kEvictFirst;  // L2 needs the room for the tiles that will be read again
    auto body = holder_.body_for(tile);
    body.load();
    body.prepare();
    cast(body, Quantizer(tile, Statistic{wait_for_amax(tile.job)}));
  }

 private:
  PDLQ_DEVICE void measure(uint32_t ticket) const {
    const Tile tile = tile_of<Compiled>(table_.header, table_.find(ticket));
    auto body = holder_.body_for(tile);
    body.load();
    const Magnitude amax = tile_amax(tile, body.measure());
    if (thread_index() != 0) return;
    raise_amax(tile.job.whole.amax, tile.segment, amax);
    Counters(tile.job, 0).arrive(Counters::kArrivals, amax);
  }

  const Table& table_;
  Compiled::Holder& holder_;
};

// A tensor's CTAs take its live tiles, so time follows the live rows.
template <class Compiled, class Table>
class OverSegments {
 public:
  PDLQ_DEVICE OverSegments(const Table& table, Compiled::Holder& holder)
      : holder_(holder),
        all_(tile_of<Compiled>(table.header, table.find(own_cta<Compiled, Table>()))),
        share_(all_, kGuesses ? table.header.guessers : 0),
        resident_(table.header.resident) {}

  PDLQ_DEVICE void run() const {
    const bool uses_shared_memory = all_.tiling.cut != Cut::kStrips || all_.scheme.recipe.has_whole_scale();
    share_.prefetch_first_rows();
    if constexpr (Compiled::kPass == Pass::kCast || Compiled::kPass == Pass::kAmaxThenCast)
      store_padded_sizes(all_);
    if constexpr (Compiled::kTriesShares) {
      static_assert(!kMeets<Compiled>, "CTAs that meet must be neighbours");
      if (share_.try_to_run(all_, [&](const Tile& tile) PDLQ_INLINE { run_tile(tile); })) return;
    }
    Finder segments(all_);
    for (uint32_t next = all_.index; segments.seek(next); next += all_.count) {
      const Tile tile = segments.tile(next);
      if constexpr (kMeets<Compiled>) {
        meet(tile);
      } else {
        run_tile(tile);
      }
      if (!Compiled::kStrides) return;
      if (uses_shared_memory) __syncthreads();
    }
    // As in Realigner::pass.
    if (!Compiled::kStrides && all_.tiling.cut == Cut::kPatches) keep_step_with_cluster();
  }

 private:
  static constexpr bool kGuesses =
      Compiled::kPass != Pass::kDequantize && (Compiled::kStrides || Compiled::kTiling.is_bounded());
  using Search = std::conditional_t<Compiled::kTiling.posts_segment, PostedSearch,
                                    OffsetSearch<Compiled::kTiling.cut == Cut::kStrips>>;
  using Finder = std::conditional_t<Compiled::kTiling.joins_segments, JoinedSegments,
                                    std::conditional_t<Compiled::kStrides, SegmentIndex, Search>>;
  static_assert(Compiled::kStrides || Compiled::kTiling.most_threads <= OffsetSearch<>::kMostThreads);

  PDLQ_DEVICE void run_tile(const Tile& tile) const {
    auto body = holder_.body_for(tile);
    run_pass<Compiled::kPass>(tile, body);
  }

  PDLQ_DEVICE void meet(const Tile& own) const {
    const auto tile_at = [&](auto errand) PDLQ_INLINE {
      Tile tile = own;
      if (!errand.is_own()) tile.index = errand.number();
      forget_if_untuned(tile.segment.rows);
      if (Compiled::kTiling.is_compact)
        forget(tile.segment.index);  // it has no registers for the tallies' address
      return tile;
    };
    // The later tiles' rows follow in the same matrix, so none has to be found.
    const auto look_ahead = [&](const Tile& tile) PDLQ_INLINE {
      const uint32_t lead = lead_of(resident_);
      if (lead != 0)
        prefetch_patch(tile, static_cast<int>(quotient(lead * tuning::kLiveRowsPerPatch, own.reciprocal)));
    };
    measure_then_cast<Compiled>(holder_, {own.index, own.count, resident_}, tile_at, look_ahead);
  }

  Compiled::Holder& holder_;
  Tile all_;  // the tensor as one segment, with a tile for each of its CTAs
  Share share_;
  uint32_t resident_;
};

}  // namespace pdlq::cuda
