// Moves a run's scales to and from their places, and says where its codes lie.
#pragma once

#include "cpu/panel.h"
#include "model/placement.h"

namespace pdlq::cpu {

inline Rows<uint8_t> codes_of(const Recipe& recipe, const OutputMap& map, const Area& area) {
  return {Type::kAbsent, map.codes_at(recipe, area.row, area.col), map.codes_stride, area.extent};
}

inline Stream codes_ahead(const Recipe& recipe, const Rows<uint8_t>& codes, Extent distance, int pitch) {
  return stream_past(codes, distance.rows * codes.stride + code_bytes(recipe.element, distance.cols), pitch,
                     code_bytes(recipe.element, kPiece));
}

// `scales` has those of the blocks of `area`, whose rows are `pitch` values apart.
void store_scales(const Recipe& recipe, const OutputMap& map, const Area& area, int pitch,
                  const Scales& scales);
// Only the stored scales and the zero points.
void load_scales(const Recipe& recipe, const OutputMap& map, const Area& area, int pitch, Scales& scales);

}  // namespace pdlq::cpu
