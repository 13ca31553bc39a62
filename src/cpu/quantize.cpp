#include <atomic>
#include <utility>

#include "cpu/outputs.h"
#include "cpu/slots.h"
#include "cpu/source.h"
#include "cpu/task.h"
#include "numerics/hadamard.h"

namespace pdlq::cpu {
namespace {

using Read = Source::Read;

constexpr Extent kWholeSquare = {kSquare, kSquare};

// A band is kSquare rows of a run each. Bands are alike in width, so that each prefetches all of the next.
int band_width(int cols) {
  const int bands = (cols + kRun - 1) / kRun;
  return round_up((cols + bands - 1) / bands, kPieceShift);
}

void raise_amax(Magnitude* amaxes, int index, Magnitude amax) {
  if (amaxes == nullptr) return;
  const std::atomic_ref<Magnitude> slot(amaxes[index]);
  Magnitude seen = slot.load();
  while (seen < canonical(amax) && !slot.compare_exchange_weak(seen, canonical(amax))) {
  }
}

class Quantizer {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the arrays are written before they are read
  Quantizer(const Loops& loops, const Task& task, Scratch& scratch)
      : loops_(loops),
        task_(task),
        item_(*task.item),
        recipe_(item_.scheme.recipe),
        job_(item_.job),
        saturates_(recipe_.saturates != 0),
        buffer_(scratch.values.data()),
        plain_(plain_map(item_.scheme, job_, task.segment)),
        source_(loops, item_.scheme, job_, task.segment, scratch.spare.data()) {}

  void measure() {
    if (recipe_.hadamard == 0) {
      task_.for_each_batch([&](const Area& batch) { raise_to(batch, Read::kEarly); });
    } else {
      task_.for_each_strip(kHadamardRun, [&](const Area& strip) { raise_to_transformed(strip); });
    }
    raise_amax(job_.whole.joint_amax, task_.segment.index, amax_);
    raise_amax(job_.whole.amax, task_.segment.index, amax_);
  }

  void cast() {
    if (recipe_.has_whole_scale()) {
      whole_ = load_whole_scale(item_.scheme, job_, task_.segment);
      scales_.set(0, whole_);
      is_ordinary_ = scales_.are_ordinary(1);
    }
    if (!needs_squares(task_.step, recipe_)) {
      task_.for_each_batch([&](const Area& batch) { cast_batch(batch); });
    } else if (source_.computes()) {
      task_.for_each_strip(kSquare, [&](const Area& strip) {
        source_.find_norms(strip.row, strip.extent.rows, norms_.data());
        for_each_part(strip, kSquare, [&](const Area& area) { cast_square(area); });
      });
    } else {
      task_.for_each_strip(kSquare, [&](const Area& strip) {
        for_each_part(strip, band_width(strip.extent.cols), [&](const Area& band) { cast_band(band); });
      });
    }
    if (cast_records_amax(recipe_, job_)) raise_amax(job_.whole.amax, task_.segment.index, amax_);
  }

 private:
  Panel fetch(const Area& run, Read read, int offset = 0) {
    return source_.fetch(run, pitch_for(recipe_, run.extent.cols), norms_.data(), read, buffer_ + offset);
  }

  void raise_to(const Area& batch, Read read) {
    for_each_part(batch, kRun, [&](const Area& run) {
      loops_.measure(fetch(run, read).as_one_block(), saturates_, &amax_);
    });
  }

  void raise_to_transformed(const Area& strip) {
    constexpr Extent kRoom = {kHadamardRun, kSquare};
    for_each_part(strip, kRoom.cols, [&](const Area& area) {
      const Operand rows = transformed(
          source_.computes()
              ? source_.compute_in(kRoom, area, norms_.data(), Read::kEarly, buffer_).as_rows(kRoom.rows)
              : source_.view_in(kRoom, area, buffer_));
      loops_.measure({rows.type, rows.first, 1, kRoom.rows * kSquare}, saturates_, &amax_);
    });
  }

  // In the last quarter of the scratch, which a transpose of bfloat16 leaves free.
  [[nodiscard]] Operand transformed(const Operand& rows) const {
    uint8_t* to = bytes_of(buffer_ + Scratch::kValues * 3 / 4);
    loops_.transform_columns(rows, to);
    return {Type::kBf16, to, kTransformedStride, rows.extent};
  }

  void cast_batch(const Area& batch) {
    source_.find_norms(batch.row, batch.extent.rows, norms_.data());
    if (SlotBuffer::is_needed(item_, batch)) return cast_to_slots(batch);
    const std::optional<OutputMap> map = map_of_row(item_, plain_, batch.row);
    if (!map) return raise_to(batch, Read::kLast);
    if (recipe_.per_row() && batch.extent.cols > kRun) return cast_long_row(*map, batch);
    const Extent down = {batch.extent.rows, 0};
    for_each_part(batch, kRun, [&](const Area& run) {
      const Panel panel = fetch(run, Read::kLast);
      cast_panel(*map, panel, source_.ahead(panel, down), down);
    });
  }

  void cast_to_slots(const Area& batch) {
    SlotBuffer slots(item_, plain_, batch);
    const Extent down = {batch.extent.rows, 0};
    Panel panel = fetch(batch, Read::kLast);
    const Ahead ahead = source_.ahead(panel, down);
    corner_ = {std::exchange(panel.area.row, 0), std::exchange(panel.area.col, 0)};
    cast_panel(slots.map(), panel, ahead, {});
    corner_ = {};
    slots.scatter();
  }

  // One block of several runs. They go through the prologue twice only if they overflow the scratch.
  void cast_long_row(const OutputMap& map, const Area& row) {
    const bool is_held = row.extent.cols <= Scratch::kValues;
    std::array<Panel, Scratch::kValues / kRun> held;
    const auto held_at = [&](const Area& run) -> Panel& {
      return held[static_cast<size_t>(is_held ? run.col / kRun : 0)];
    };
    start(1);
    for_each_part(row, kRun, [&](const Area& run) {
      held_at(run) = is_held ? fetch(run, Read::kLast, run.col) : fetch(run, Read::kEarly);
      gauge(held_at(run).as_one_block(), run.extent.cols);
    });
    is_ordinary_ = loops_.find_scales(item_, statistics_, 1, whole_, scales_);
    store_scales(recipe_, map, row, row.extent.cols, scales_);
    for_each_part(row, kRun, [&](const Area& run) {
      const Panel panel = is_held ? held_at(run) : fetch(run, Read::kLast);
      encode(map, panel, panel.as_one_block(), source_.ahead(panel, {1, 0}), {1, 0});
    });
  }

  // How far it is to the part that follows, in this strip or the next.
  [[nodiscard]] Extent to_next(const Area& part) const {
    return part.col + part.extent.cols < job_.cols ? Extent{0, part.extent.cols} : Extent{kSquare, -part.col};
  }

  // A prologue runs once, so both outputs take each square from the scratch.
  void cast_square(const Area& area) {
    const Panel square = source_.compute_in(kWholeSquare, area, norms_.data(), Read::kLast, buffer_);
    if (recipe_.writes_plain()) cast_panel(plain_, square, {}, to_next(area));
    if (recipe_.writes_transposed()) cast_transposed(area, square.as_rows(kSquare), {});
  }

  // Input that needs no prologue is first read row by row, which memory likes best, and then again from L2.
  void cast_band(const Area& band) {
    const int pitch = pitch_for(recipe_, band.extent.cols);
    const auto run_at = [&](int top, int rows) {
      return fetch({band.row + top, band.col, {std::min(rows, band.extent.rows - top), band.extent.cols}},
                   Read::kLast);
    };
    if (recipe_.writes_plain()) {
      const Extent down = {rows_in_a_run(pitch), 0};
      const Extent next = recipe_.has_square_blocks() ? to_next(band) : down;
      cast_runs(plain_, band.extent.rows, pitch, down, run_at,
                [&](const Panel& run) { return source_.ahead(run, next); });
    }
    if (!recipe_.writes_transposed()) return;
    const bool is_fetched = recipe_.writes_plain() || recipe_.hadamard != 0;
    for_each_part(band, kSquare, [&](const Area& area) {
      const Panel place = {item_.scheme.type, nullptr, kSquare, area};
      cast_transposed(area, source_.view_in(kWholeSquare, area, buffer_),
                      is_fetched ? Ahead{} : source_.ahead(place, to_next(area)));
    });
  }

  void cast_transposed(const Area& area, Operand square, const Ahead& ahead) {
    if (recipe_.hadamard != 0) square = transformed(square);
    uint8_t* turned = bytes_of(buffer_ + Scratch::kValues / 2);
    const Extent next = to_next(area);
    loops_.transpose(square, turned, kSquare);
    cast_panel(transposed_map(item_.scheme, job_, task_.segment),
               {square.type, turned, kSquare, {area.col, area.row, {area.extent.cols, area.extent.rows}}},
               ahead, {next.cols, next.rows});
  }

  // A run or a square.
  void cast_panel(const OutputMap& map, const Panel& panel, Ahead ahead, Extent distance) {
    cast_runs(
        map, panel.area.extent.rows, panel.pitch, distance,
        [&](int top, int rows) { return panel.rows_from(top, rows); },
        [&](const Panel& run) { return ahead.take(run.size() / kPiece); });
  }

  // Casts whole blocks, whose rows `run_at(top, most)` gives. The codes that come next are `distance` away.
  template <class RunAt, class AheadOf>
  void cast_runs(const OutputMap& map, int rows, int pitch, Extent distance, RunAt run_at, AheadOf ahead_of) {
    const int run_rows = rows == 1 ? 1 : rows_in_a_run(pitch);
    const int height = recipe_.has_square_blocks() ? 1 << recipe_.block.row_shift : run_rows;
    for (int top = 0; top < rows; top += height) {
      const int end = std::min(top + height, rows);
      const auto run_from = [&](int row) { return run_at(row, std::min(run_rows, end - row)); };
      const Panel first = run_from(top);
      const auto for_each_run = [&](auto visit) {
        for (int row = top; row < end; row += run_rows) visit(height <= run_rows ? first : run_from(row));
      };
      start(blocks_of(first).count);
      for_each_run([&](const Panel& run) {
        const Blocks blocks = blocks_of(run);
        gauge(blocks, recipe_.per_row() ? run.area.extent.cols : blocks.width);
      });
      if (!recipe_.per_tensor()) find_scales(first);
      const bool rows_have_scales = recipe_.scale_row_shift() == 0;
      if (!recipe_.per_tensor() && !rows_have_scales)
        store_scales(recipe_, map, first.rows_from(0, 1).area, pitch, scales_);
      for_each_run([&](const Panel& run) {
        if (rows_have_scales) store_scales(recipe_, map, run.area, pitch, scales_);
        encode(map, run, blocks_of(run), ahead_of(run), distance);
      });
    }
  }

  [[nodiscard]] Blocks blocks_of(const Panel& run) const {
    return recipe_.per_tensor() ? run.as_one_block() : run.in_blocks_of(recipe_);
  }

  void start(int blocks) {
    is_finite_ = true;
    std::fill_n(statistics_.amaxes.begin(), blocks, 0);
    if (recipe_.affine != 0) std::fill_n(statistics_.ranges.begin(), blocks, Range{});
  }

  // Only the first `live` values of a block count in its range.
  void gauge(const Blocks& blocks, int live) {
    const bool records_amax = cast_records_amax(recipe_, job_);
    // A range has the amax in it, and poisons its scale unless it is finite.
    if (recipe_.affine == 0 || saturates_ || records_amax)
      is_finite_ &= loops_.measure(blocks, saturates_, statistics_.amaxes.data());
    for (size_t block = 0; records_amax && block < static_cast<size_t>(blocks.count); ++block)
      amax_ = at_least(amax_, statistics_.amaxes[block]);
    if (recipe_.affine != 0)
      loops_.measure_range(blocks, saturates_ && !is_finite_, live, statistics_.ranges.data());
  }

  // A square block is measured as one block for each row of a run, and they all take its scale.
  void find_scales(const Panel& run) {
    const Blocks blocks = blocks_of(run);
    if (recipe_.has_square_blocks()) {
      Magnitude* amaxes = statistics_.amaxes.data();
      const int across = run.pitch / blocks.width;
      for (int block = blocks.count - 1; block >= across; --block)
        amaxes[block - across] = at_least(amaxes[block - across], amaxes[block]);
      for (int block = across; block < blocks.count; ++block) amaxes[block] = amaxes[block - across];
    }
    is_ordinary_ = loops_.find_scales(item_, statistics_, blocks.count, whole_, scales_);
    if (recipe_.searches != 0) loops_.search(item_, blocks, statistics_, whole_, scales_);
  }

  void encode(const OutputMap& map, const Panel& run, const Blocks& blocks, Ahead ahead,
              Extent distance) const {
    const Rows<uint8_t> codes = codes_of(recipe_, map, run.area);
    ahead.codes = codes_ahead(recipe_, codes, distance, run.pitch);
    alignas(64) std::array<uint8_t, kRun> bytes;
    const uint8_t* noise = recipe_.stochastic != 0 ? bytes.data() : nullptr;
    if (noise != nullptr)
      loops_.draw_noise(load_noise(job_, task_.segment, map.is_transpose),
                        {corner_.rows + run.area.row, corner_.cols + run.area.col, run.area.extent},
                        run.pitch, bytes.data());
    if (is_finite_ && is_ordinary_ && has_finite_quotients(blocks.count)) {
      loops_.encode(recipe_, blocks, scales_, noise, ahead, run.pitch, codes);
    } else {
      loops_.encode_any(recipe_, blocks, scales_, noise, run.pitch, codes);
    }
  }

  // Only a cap lets a block's amax be far larger than the scale that divides it.
  [[nodiscard]] bool has_finite_quotients(int blocks) const {
    if (!recipe_.rule.divides() || item_.scheme.caps_amax == 0) return true;
    Magnitude largest = 0;
    for (size_t block = 0; block < static_cast<size_t>(blocks); ++block)
      largest =
          at_least(largest, magnitude(from_bits(statistics_.amaxes[block]) * scales_.multipliers[block]));
    return is_finite(largest);
  }

  const Loops& loops_;
  const Task& task_;
  const Item& item_;
  const Recipe& recipe_;
  const Job& job_;
  bool saturates_;
  bool is_finite_ = true;    // every value that is measured since `start`
  bool is_ordinary_ = true;  // every scale
  Extent corner_{};          // where in the segment the map that is being written starts
  float* buffer_;
  OutputMap plain_;
  Scale whole_{};
  Magnitude amax_ = 0;
  Statistics statistics_;
  Scales scales_{};        // a loop may read one past the last block
  PerBlock<float> norms_;  // of the batch's rows
  Source source_;
};

}  // namespace

void quantize(const Loops& loops, const Task& task, Scratch& scratch) {
  Quantizer quantizer(loops, task, scratch);
  task.step == Step::kAmax ? quantizer.measure() : quantizer.cast();
}

}  // namespace pdlq::cpu
