// What each pass asks of a body. One that quantizes has `load`, which starts to read its tile, `prepare`, for
// what it can do meanwhile, `cast`, and for a whole-tensor amax `measure`. The others just `run`.
// It may have `anticipate`, for what it can do during a meeting, and `is_outdone`, which spares an amax its
// `measure`. One with `for_each_side` may have `finish`, which follows the casts of all its sides.
// One with `cast_transpose` leaves that side out of `cast`, so that any amax is on its way meanwhile.
// Under a tiling that casts_early, `cast` is also `cast_plain`, which may be repeated, and then `cast_rest`.
// A body may keep its arrays in a `Held`, which its constructor then takes after the tile: see holder.cuh.
#pragma once

#include "cuda/stages/quantizer.cuh"
#include "cuda/warp/cluster.cuh"

namespace pdlq::cuda {

// Calls `visit` with the number, the tile and the body of each output that has a whole-tensor scale of its
// own.
template <class Body, class Visitor>
PDLQ_DEVICE void for_each_side(const Tile& tile, Body& body, const Visitor& visit) {
  if constexpr (requires { body.for_each_side(visit); }) {
    body.for_each_side(visit);
  } else {
    visit(0, tile, body);
  }
}

template <class Body>
PDLQ_DEVICE void cast(Body& body, Quantizer&& quantizer) {
  // A static scale is then stored while the values load.
  if (quantizer.is_static()) quantizer.finish();
  body.cast(quantizer);
  if (!quantizer.is_static()) quantizer.finish();
  if constexpr (requires { body.cast_transpose(quantizer); }) body.cast_transpose(quantizer);
}

template <class Body>
PDLQ_DEVICE void record_amax(const Tile& tile, Body& body) {
  bool is_outdone = false;
  if constexpr (requires { body.is_outdone(); }) is_outdone = body.is_outdone();
  const Magnitude amax = tile_amax(tile, is_outdone ? Statistic{} : body.measure());
  if (thread_index() != 0 || amax == 0) return;  // which spares most outdone tiles their atomics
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
    std::array<float, 2> given{};
    for_each_side(tile, body, [&](int side, const Tile& own, auto& /*part*/) PDLQ_INLINE {
      if (own.scheme.recipe.has_whole_scale()) given[side] = load_whole(own.job, own.segment);
    });
    body.prepare();
    for_each_side(tile, body, [&](int side, const Tile& own, auto& part) PDLQ_INLINE {
      cast(part, Quantizer(own, given[side]));
    });
    if constexpr (requires { body.finish(); }) body.finish();
  } else if constexpr (kPass == Pass::kAmax) {
    body.load();
    for_each_side(tile, body,
                  [](int /*side*/, const Tile& own, auto& part) PDLQ_INLINE { record_amax(own, part); });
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
