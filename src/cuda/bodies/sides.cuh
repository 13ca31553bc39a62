// Both outputs of a Hadamard recipe from one read of a patch. Each side is a tile with a job of its own, and
// they share the stage.
#pragma once

#include "cuda/bodies/patches.cuh"

namespace pdlq::cuda {

template <Pass kPass, Tiling kTiling>
class Sides {
 public:
  PDLQ_DEVICE explicit Sides(const Tile& both)
      : both_(both), patch_(kPass == Pass::kAmax ? both.locate(both.index) : locate_patch(both)) {}

  PDLQ_DEVICE void load() const { Patches<kTiling>(side(Side::kPlain, both_.job), patch_).load(); }

  PDLQ_DEVICE void prepare() const { prepare_patch(both_); }

  // After both sides' casts.
  PDLQ_DEVICE void finish() const {
    if constexpr (kTiling.stages_scales) flush_scales(both_, corner_of(patch_));
  }

  // The plain side comes first, since casting the other may overwrite the stage.
  template <class Visitor>
  PDLQ_DEVICE void for_each_side(const Visitor& visit) {
    const auto visit_side = [&](int number, const Tile& tile) PDLQ_INLINE {
      Patches<kTiling> body(tile, patch_);
      body.adopt(amaxes_);
      visit(number, tile, body);
      amaxes_ = body.amaxes;
    };
    Job plain_job = both_.job;
    plain_job.whole = plain_job.plain_whole;
    visit_side(0, side(Side::kPlain, plain_job));
    visit_side(1, side(Side::kTransposed, both_.job));
  }

 private:
  [[nodiscard]] PDLQ_DEVICE Tile side(Side which, const Job& job) const {
    Scheme scheme = both_.scheme;
    scheme.recipe = scheme.recipe.on(which);
    return {scheme,           both_.tiling,       job,          both_.segment, both_.index, both_.count,
            both_.reciprocal, both_.shared_bytes, both_.staging};
  }

  Tile both_;
  int2 patch_;
  PatchAmaxes<kTiling.chunks> amaxes_;
};

}  // namespace pdlq::cuda
