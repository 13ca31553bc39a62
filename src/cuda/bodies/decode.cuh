// Dequantizing. A chunk is 8 values here, or 4 of float32, so that a warp's stores are contiguous.
#pragma once

#include "cuda/bodies/strips.cuh"

namespace pdlq::cuda {

template <Tiling kTiling>
class Decode {
 public:
  PDLQ_DEVICE explicit Decode(const Tile& tile) : tile_(tile), recipe_(tile.scheme.recipe) {}

  PDLQ_DEVICE void run() const {
    const Job& job = tile_.job;
    const OutputMap map = plain_map(tile_.scheme, job, tile_.segment);
    std::array<Fetched, kTiling.chunks> chunks;
#pragma unroll
    for (int step = 0; step < kTiling.chunks; ++step) chunks[step] = fetch(map, strip_spot(tile_, step));
    const float global = recipe_.has_global_scale() ? job.whole.global_scale[tile_.segment.index] : 1.0F;

#pragma unroll kTiling.batch
    for (int step = 0; step < kTiling.chunks; ++step) {
      // Registers cannot be indexed at run time, so the chunks move up instead.
      const Fetched chunk = chunks[0];
#pragma unroll
      for (int i = 1; i < kTiling.chunks; ++i) chunks[i - 1] = chunks[i];
      auto values = with_encoding(recipe_.element, [&](auto encoding) {
        using Encoding = decltype(encoding);
        return from_pairs<kCount>([&](int i) {
          return decode_pair<Encoding>(static_cast<uint32_t>(chunk.codes >> (2 * i * Encoding::kBits)));
        });
      });
      const float scale = decode_scale<ScaleEncoding>(recipe_, chunk.scale);
#pragma unroll
      for (float& value : values) {
        if (recipe_.affine != 0) value -= static_cast<float>(chunk.zero_point);
        value = chunk.is_skipped ? 0 : value * scale * global;
      }
      const Type type = tile_.scheme.type;
      const int64_t first = (tile_.segment.first_row + chunk.spot.row) * job.values_stride + chunk.spot.col;
      store_values<Overflow::kSaturate>(type, job.values + first * size_of(type), chunk.spot.count, values);
    }
  }

 private:
  static constexpr int kCount = 1 << kTiling.chunk_shift;
  static_assert(kCount <= sizeof(uint64_t));

  struct Fetched {
    Spot spot;
    uint64_t codes;
    uint32_t scale;
    int32_t zero_point;
    bool is_skipped;
  };

  [[nodiscard]] PDLQ_DEVICE Fetched fetch(OutputMap map, const Spot& spot) const {
    Fetched chunk = {spot, 0, 0, 0, !follow_slot(tile_, spot, map)};
    if (spot.count <= 0 || chunk.is_skipped) return chunk;
    if (recipe_.affine != 0) chunk.zero_point = *map.zero_point_at(recipe_, spot.row, spot.col);
    chunk.scale = map.load_scale(recipe_, spot.row, spot.col);
    const uint8_t* from = map.codes_at(recipe_, spot.row, spot.col);
    const int bytes = code_bytes(recipe_.element, spot.count);
    const int whole = code_bytes(recipe_.element, kCount);
    if (bytes == whole && misalignment(from, whole) == 0) {
      chunk.codes = whole == 8   ? load<uint64_t>(from)
                    : whole == 4 ? load<uint32_t>(from)
                                 : load<uint16_t>(from);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) chunk.codes |= (i < bytes ? uint64_t{from[i]} : 0) << (8 * i);
    }
    return chunk;
  }

  Tile tile_;
  Recipe recipe_;
};

}  // namespace pdlq::cuda
