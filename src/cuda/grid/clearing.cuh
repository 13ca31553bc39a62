// The walk of a clear whose table is its parameter. It has a CTA for each tensor, and more if it has more
// fetchers: see schedule/head_start.h.
#pragma once

#include "cuda/grid/walks.cuh"
#include "schedule/head_start.h"

namespace pdlq::cuda {

template <class Compiled, class Table>
  requires(Compiled::kPass == Pass::kClear && !Table::kInMemory)
class EachTile<Compiled, Table> {
 public:
  PDLQ_DEVICE EachTile(const Table& table, Compiled::Holder& /*holder*/)
      : has_tensor_(blockIdx.x < table.header.ctas),
        body_(tile_of<Compiled>(table.header, {table.job(has_tensor_ ? blockIdx.x : 0)})),
        head_start_(reinterpret_cast<const HeadStart&>(table.job(0))),
        fetches_(computed_once(head_start_.fronts[0].bytes) != 0) {}

  PDLQ_DEVICE void run() const {
    if (has_tensor_) body_.run();
    if (!fetches_ || lane_index() != 0) return;
#pragma unroll 1
    for (const HeadStart::Front& front : head_start_.fronts) {
      if (front.bytes == 0) return;
      fetch(front);
    }
  }

 private:
  // The launch's warps take its pieces in turn.
  static PDLQ_DEVICE void fetch(const HeadStart::Front& front) {
    constexpr uint32_t kPiece = 4 << 10;
    constexpr uint32_t kWarps = Compiled::kTiling.threads / kWarp;
#pragma unroll 1
    for (uint32_t at = (blockIdx.x * kWarps + warp_index()) * kPiece; at < front.bytes;
         at += gridDim.x * kWarps * kPiece)
      prefetch_run(front.values + at, min(kPiece, front.bytes - at), 0, 1);
  }

  bool has_tensor_;
  Compiled::Body body_;
  const HeadStart& head_start_;
  bool fetches_;  // known before the sync, as the job is
};

}  // namespace pdlq::cuda
