// Both outputs of a Hadamard recipe from one read of a patch. Each side is a tile with a job of its own, and
// they share the stage.
#pragma once

#include "cuda/bodies/patches.cuh"
#include "cuda/grid/passes.cuh"

namespace pdlq::cuda {

template <Pass kPass, Tiling kTiling>
class Sides {
 public:
  PDLQ_DEVICE explicit Sides(const Tile& both) : both_(both) {}

  // The plain side comes first, since the other may overwrite the stage.
  PDLQ_DEVICE void run() const {
    Job plain_job = both_.job;
    plain_job.whole = plain_job.plain_whole;
    const Tile plain = side(Side::kPlain, plain_job);
    const Tile transposed = side(Side::kTransposed, both_.job);
    const int2 patch = kPass == Pass::kAmax ? both_.locate(both_.index) : locate_patch(both_);
    Patches<kTiling> first(plain, patch);
    Patches<kTiling> second(transposed, patch);
    first.load();
    if constexpr (kPass == Pass::kAmax) {
      record_amax(plain, first);
      record_amax(transposed, second);
    } else {
      const float plain_given = load_whole(plain.job, plain.segment);
      const float transposed_given = load_whole(transposed.job, transposed.segment);
      first.prepare();
      second.prepare();
      cast(first, Quantizer(plain, plain_given));
      cast(second, Quantizer(transposed, transposed_given));
    }
  }

 private:
  [[nodiscard]] PDLQ_DEVICE Tile side(Side which, const Job& job) const {
    Scheme scheme = both_.scheme;
    scheme.recipe = scheme.recipe.on(which);
    return {scheme,           both_.tiling,      job, both_.segment, both_.index, both_.count,
            both_.reciprocal, both_.shared_bytes};
  }

  Tile both_;
};

}  // namespace pdlq::cuda
