// What the warps of a conveyor tell each other, in shared memory: see conveyor.cuh.
#pragma once

#include "cuda/stages/block_scales.cuh"
#include "cuda/stages/realigner.cuh"
#include "cuda/stages/scale_stage.cuh"
#include "cuda/warp/signals.cuh"

namespace pdlq::cuda {

// Which tile a ticket stands for.
struct Whereabouts {
  Segment segment;
  uint32_t tensor;
  uint32_t index;  // among its segment's tiles
  uint32_t count;
};

// A patch that waits for its cast. Extents are from its corner on.
struct alignas(uint4) Cast {
  uint8_t* codes;  // the plain ones
  uint32_t codes_stride;
  int plain_rows;
  Extent live;
  Extent corner;
  TileRange family;  // of no tiles, after the last
  Whereabouts where;
  BlockScales::Posted scales;  // once its family's amax is known
};

// In one step the workers may cast a patch, and may then read another.
struct alignas(uint4) Step {
  static constexpr int kWorkers = 16;
  static constexpr int kNone = -1;

  const uint8_t* values;
  uint32_t row_bytes;
  uint32_t second_operand;  // the bytes to it
  Extent input;
  Extent live;  // with any rows of padding
  int cast;     // its place on the board, or kNone
  int bay;      // that the cast frees and the read fills, or kNone for one that is only scouted
  uint32_t is_last;
  uint32_t arrives;  // whether the read is counted in
  Whereabouts where;
  std::array<Magnitude, kWorkers> amaxes;
};

// A patch's transposed codes and both sides' scales, on their way from the workers to the porters.
struct Tray {
  // This keeps the rows that a warp parks together on different banks.
  static constexpr int kPitch = kPatch / 2 + sizeof(uint2);

  std::array<uint4, kPatch * kPitch / sizeof(uint4)> codes;
  ScaleStage::Lines scales;
};

struct Board {
  static constexpr int kPorters = 4;
  static constexpr uint32_t kTrays = 2;
  static constexpr uint32_t kSteps = 4;
  static constexpr uint32_t kCasts = 9;

  std::array<Tray, kTrays> trays;
  std::array<Step, kSteps> steps;
  std::array<Cast, kCasts> casts;

  Signals<kCasts> posted;
  Signals<kCasts> scaled;
  Signals<kSteps> found;  // what the step reads
  Signals<kSteps> ready;
  Signals<kSteps> done;
  Signals<kSteps> cleared;  // nobody needs the step or its tray any more

  // For the whole CTA.
  PDLQ_DEVICE void open() {
    if (agreed_warp_index() == 0) {
      posted.open(1);
      scaled.open(1);
      found.open(1);
      ready.open(1);
      done.open(Step::kWorkers);
      cleared.open(kPorters + 2);
    }
    __syncthreads();
  }

  PDLQ_DEVICE Step& step(uint32_t number) { return steps[number % kSteps]; }
  PDLQ_DEVICE Tray& tray(uint32_t step) { return trays[step % kTrays]; }
};

}  // namespace pdlq::cuda
