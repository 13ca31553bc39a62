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

  const auto decode = [&](const OutputMap& map, const Area& run, const Rows<uint8_t>& values) {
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
    ahead.codes = codes_ahead(recipe, codes, {run.extent.rows, 0}, pitch);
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
  const auto decode_slots = [&](const Area& batch) {
    SlotBuffer slots(item, plain, batch);
    slots.gather();
    decode(slots.map(), {0, 0, batch.extent}, values_of(batch));
    for (int row = batch.row; row < batch.row + batch.extent.rows; ++row) {
      if (slot_of(item.scheme, item.job, row) < 0) zero({row, batch.col, {1, batch.extent.cols}});
    }
  };

  task.for_each_batch([&](const Area& batch) {
    if (SlotBuffer::is_needed(item, batch)) return decode_slots(batch);
    const std::optional<OutputMap> map = map_of_row(item, plain, batch.row);
    for_each_part(batch, kRun, [&](const Area& run) { map ? decode(*map, run, values_of(run)) : zero(run); });
  });
}

}  // namespace pdlq::cpu
