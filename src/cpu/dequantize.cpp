#include "cpu/outputs.h"
#include "cpu/slots.h"
#include "cpu/task.h"

namespace pdlq::cpu {

void dequantize(const Loops& loops, const Task& task, Scratch& scratch) {
  const Item& item = *task.item;
  const Recipe& recipe = item.scheme.recipe;
  const Type type = item.scheme.type;
  const int size = size_of(type);
  const float global_scale =
      recipe.has_global_scale() ? item.job.whole.global_scale[task.segment.index] : 1.0F;
  const OutputMap plain = plain_map(item.scheme, item.job, task.segment);
  uint8_t* const spare_values = bytes_of(scratch.values.data());
  uint8_t* const spare_codes = bytes_of(scratch.values.data() + kRun);
  Scales scales;

  // The codes that come next are `to_next` bytes away.
  const auto decode = [&](const OutputMap& map, const Area& run, const Rows<uint8_t>& values,
                          int64_t to_next) {
    const int pitch = pitch_for(recipe, run.extent.cols);
    const auto bytes = [&](int codes) { return code_bytes(recipe.element, codes); };
    const Rows<uint8_t> codes = codes_of(recipe, map, run);
    Panel panel = {type, codes.first, pitch, run};
    if (!is_a_panel(codes, pitch, bytes(pitch))) {
      gather({codes.type, codes.first, codes.stride, codes.extent}, bytes(run.extent.cols), bytes(pitch),
             bytes(panel.as_one_block().width), spare_codes);
      panel.values = spare_codes;
    }
    load_scales(recipe, map, run, pitch, scales);
    Ahead ahead = values_ahead(values, {run.extent.rows, 0}, pitch);
    ahead.codes = stream_past(codes, to_next, pitch, bytes(kPiece));
    const bool in_place = is_a_panel(values, pitch, pitch * size);
    loops.decode(recipe, panel.in_blocks_of(recipe), scales, global_scale, ahead,
                 in_place ? values.first : spare_values);
    for (int row = 0; !in_place && row < run.extent.rows; ++row)
      std::copy_n(spare_values + ptrdiff_t{row} * pitch * size, run.extent.cols * size, values[row]);
  };

  const auto values_of = [&](const Area& area) {
    return rows_of(type, item.job.values, item.job.values_stride, task.segment.first_row, area);
  };
  const auto zero = [&](const Area& row) { std::fill_n(values_of(row).first, row.extent.cols * size, 0); };
  const auto decode_slots = [&](SlotBuffer& slots) {
    const Area& batch = slots.batch();
    slots.gather();
    decode(slots.map(), {0, 0, batch.extent}, values_of(batch), 0);
    for (int row = 0; row < batch.extent.rows; ++row) {
      if (slots.skips(row)) zero({batch.row + row, batch.col, {1, batch.extent.cols}});
    }
  };

  const auto decode_in_place = [&](const Area& batch) {
    const std::optional<OutputMap> map = map_of_row(item, plain, batch.row);
    if (!map) return zero(batch);
    const int64_t to_next = bytes_to_next(item, *map, plain, batch);
    for_each_part(batch, kRun, [&](const Area& run) { decode(*map, run, values_of(run), to_next); });
  };
  if (item.scheme.slots == Slots::kNone) return task.for_each_batch(decode_in_place);

  // A batch's slots arrive while the batch before it is decoded.
  std::array<std::optional<SlotBuffer>, 2> buffers;
  size_t newest = 0;
  task.for_each_batch([&](const Area& batch) {
    if (!SlotBuffer::is_needed(item, batch)) return decode_in_place(batch);
    buffers[newest ^= 1U].emplace(item, plain, batch);
    if (auto& before = buffers[newest ^ 1U]) decode_slots(*before);
  });
  if (auto& last = buffers[newest]) decode_slots(*last);
}

}  // namespace pdlq::cpu
