// Keeps a body's arrays apart from its scheme.
//
// nvcc takes apart no struct that a loop indexes until it has unrolled that loop. It would not know a scheme
// in the same struct until then, and would first optimize all the code that the variant drops.
#pragma once

#include "cuda/warp/tile.cuh"

namespace pdlq::cuda {

template <class Body>
struct Holder {
  PDLQ_DEVICE Body body_for(const Tile& tile) { return Body(tile); }
};

// It serves one body at a time.
template <class Body>
  requires requires { typename Body::Held; }
struct Holder<Body> {
  PDLQ_DEVICE Body body_for(const Tile& tile) { return Body(tile, held); }

  Body::Held held;
};

}  // namespace pdlq::cuda
