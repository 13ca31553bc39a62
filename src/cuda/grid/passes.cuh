// What each pass asks of a body. One that quantizes has `load`, which starts to read its tile, `prepare`, for
// what it can do meanwhile, `cast`, and for a whole-tensor amax `measure`. The others just `run`.
#pragma once

#include "cuda/stages/quantizer.cuh"
#include "cuda/warp/cluster.cuh"

namespace pdlq::cuda {

template <class Body>
PDLQ_DEVICE void cast(Body& body, Quantizer quantizer) {
  body.cast(quantizer);
  quantizer.finish();
}

template <class Body>
PDLQ_DEVICE void record_amax(const Tile& tile, Body& body) {
  const Magnitude amax = tile_amax(tile, body.measure());
  if (thread_index() != 0) return;
  raise_amax(tile.job.whole.joint_amax, tile.segment, amax);
  raise_amax(tile.job.whole.amax, tile.segment, amax);
}

// For all but a dynamic scale that takes tickets or a meeting.
template <Pass kPass, class Body>
PDLQ_DEVICE void run_pass(const Tile& tile, Body& body) {
  if constexpr (requires { body.run(); }) {
    body.run();
  } else if constexpr (kPass == Pass::kCast) {
    body.load();
    const float given = tile.scheme.recipe.has_whole_scale() ? load_whole(tile.job, tile.segment) : 0;
    body.prepare();
    cast(body, Quantizer(tile, given));
  } else if constexpr (kPass == Pass::kAmax) {
    body.load();
    record_amax(tile, body);
  } else {
    // The launch is one cluster, which holds the whole tensor.
    body.load();
    const Cluster cluster(cluster_shift(), tile.tiling.threads, false, true);
    cluster.open();
    body.prepare();
    const Magnitude amax = canonical(cluster.merge(body.measure(), log2_of(tile.tiling.threads)).amax);
    if (tile.index == 0 && thread_index() == 0 && tile.job.whole.amax != nullptr)
      store(reinterpret_cast<uint8_t*>(tile.job.whole.amax), amax);
    cast(body, Quantizer(tile, Statistic{amax}));
  }
}

}  // namespace pdlq::cuda
