#include "cpu/task.h"

#include <atomic>
#include <optional>

#include "cpu/scaler.h"
#include "cpu/source.h"

namespace pdlq::cpu {
namespace {

void raise_amax(Magnitude* amaxes, int index, Magnitude amax) {
  if (amaxes == nullptr) return;
  const std::atomic_ref<Magnitude> slot(amaxes[index]);
  Magnitude seen = slot.load();
  while (seen < canonical(amax) && !slot.compare_exchange_weak(seen, canonical(amax))) {
  }
}

// Values whose corner is a block's corner: one row, or a square. They are a whole multiple of kSquare across,
// with zeros past the extent.
struct Panel {
  Type type;
  const uint8_t* values;
  int64_t stride;
  int row;
  int col;
  Extent extent;

  [[nodiscard]] const uint8_t* row_at(int r) const { return values + r * stride * size_of(type); }
};

Panel buffered(const float* values, int row, int col, Extent extent) {
  return {Type::kFp32, reinterpret_cast<const uint8_t*>(values), kSquare, row, col, extent};
}

class Worker {
 public:
  Worker(const Loops& loops, const Task& task, Scratch& scratch)
      : loops_(loops),
        task_(task),
        scheme_(task.item->scheme),
        recipe_(scheme_.recipe),
        job_(task.item->job),
        scratch_(scratch),
        source_(loops, scheme_, job_, task.segment),
        scaler_(loops, scheme_, job_, task.segment),
        plain_(plain_map(scheme_, job_, task.segment)) {}

  void run() {
    if (task_.step == Step::kDequantize) return dequantize();
    if (task_.step == Step::kAmax) {
      measure();
      raise_amax(job_.joint_amax, task_.segment.index, amax_);
      return raise_amax(job_.amax, task_.segment.index, amax_);
    }
    if (recipe_.has_whole_scale()) whole_ = load_whole_scale(scheme_, job_, task_.segment);
    if (needs_squares(task_.step, recipe_)) {
      cast_squares();
    } else {
      cast_rows();
    }
    if (cast_records_amax(recipe_, job_)) raise_amax(job_.amax, task_.segment.index, amax_);
  }

 private:
  [[nodiscard]] int row_end() const { return task_.row + task_.extent.rows; }

  // A ragged end is a run of its own, so that only it needs padding.
  template <class Visitor>
  void for_each_run(int width, Visitor visit) const {
    const int end = task_.col + task_.extent.cols;
    for (int col = task_.col; col < end;) {
      const int left = end - col;
      const int count = left < kSquare ? left : std::min(left - left % kSquare, width);
      visit(col, count);
      col += count;
    }
  }

  // The input where it lies if possible, and else a float32 copy. `norms` has one entry for each row.
  Panel fetch(int row, int col, Extent extent, const float* norms, Source::Read read) {
    if (source_.is_ready(row, extent) && !recipe_.writes_transposed())
      return {scheme_.type, source_.address(row, col), job_.values_stride, row, col, extent};
    for (int r = 0; r < extent.rows; ++r) {
      float* values = scratch_.values.data() + ptrdiff_t{r} * kSquare;
      source_.load(row + r, col, extent.cols, norms[r], read, values);
      std::fill(values + extent.cols, values + round_up(extent.cols, 7), 0.0F);
    }
    return buffered(scratch_.values.data(), row, col, extent);
  }

  // Visits a row's runs, each as one block.
  template <class Visitor>
  void sweep(int row, float norm, Source::Read read, Visitor visit) {
    for_each_run(kRun, [&](int col, int count) {
      const Panel run = fetch(row, col, {1, count}, &norm, read);
      visit(Blocks{run.type, run.values, 1, round_up(count, 7)}, count);
    });
  }

  void raise_to_row(Magnitude& amax, int row, float norm, Source::Read read) {
    sweep(row, norm, read,
          [&](const Blocks& run, int) { loops_.measure(run, recipe_.saturates != 0, &amax); });
  }

  void measure() {
    if (recipe_.hadamard == 0) {
      for (int row = task_.row; row < row_end(); ++row) raise_to_row(amax_, row, 1, Source::Read::kEarly);
      return;
    }
    for_each_square(Source::Read::kEarly, [&](const Panel& square) {
      loops_.transform_columns(scratch_.values.data());
      for (int r = 0; r < kSquare; ++r)
        loops_.measure({square.type, square.row_at(r), 1, kSquare}, recipe_.saturates != 0, &amax_);
    });
  }

  Scale scale_of_row(int row, float norm) {
    if (recipe_.affine == 0) {
      Statistic statistic{};
      raise_to_row(statistic.amax, row, norm, Source::Read::kEarly);
      return scale_of_block(scheme_, job_, statistic, {});
    }
    Range range{};
    sweep(row, norm, Source::Read::kEarly, [&](const Blocks& run, int live) {
      loops_.measure_range(run, recipe_.saturates != 0, live, &range);
    });
    return scale_of_block(scheme_, range);
  }

  // None if the row's slot is skipped.
  [[nodiscard]] std::optional<OutputMap> map_of(int row) const {
    if (scheme_.slots == Slots::kNone) return plain_;
    const int slot = slot_of(scheme_, job_, row);
    return slot < 0 ? std::nullopt : std::optional(at_slot(recipe_, job_, plain_, slot));
  }

  void cast_rows() {
    for (int row = task_.row; row < row_end(); ++row) {
      const float norm = source_.norm_of(row);
      const std::optional<OutputMap> map = map_of(row);
      if (!map) {
        raise_to_row(amax_, row, norm, Source::Read::kLast);
        continue;
      }
      if (recipe_.per_row()) {
        whole_ = scale_of_row(row, norm);
        map->store_scale(recipe_, row, 0, whole_);
      }
      for_each_run(kRun, [&](int col, int count) {
        cast(*map, fetch(row, col, {1, count}, &norm, Source::Read::kLast));
      });
    }
  }

  template <class Visitor>
  void for_each_square(Source::Read read, Visitor visit) {
    const int rows = task_.extent.rows;
    std::array<float, kSquare> norms{};
    for (int r = 0; r < rows; ++r) norms[static_cast<size_t>(r)] = source_.norm_of(task_.row + r);
    for_each_run(kSquare, [&](int col, int count) {
      std::fill(scratch_.values.begin() + ptrdiff_t{rows} * kSquare, scratch_.values.end(), 0.0F);
      visit(fetch(task_.row, col, {rows, count}, norms.data(), read));
    });
  }

  void cast_squares() {
    for_each_square(Source::Read::kLast, [&](const Panel& square) {
      if (recipe_.writes_plain()) cast(plain_, square);
      if (!recipe_.writes_transposed()) return;
      if (recipe_.hadamard != 0) loops_.transform_columns(scratch_.values.data());
      loops_.transpose(scratch_.values.data(), scratch_.other.data());
      cast(transposed_map(scheme_, job_, task_.segment),
           buffered(scratch_.other.data(), square.col, square.row, {square.extent.cols, square.extent.rows}));
    });
  }

  void cast(const OutputMap& map, const Panel& panel) {
    const int height = recipe_.has_square_blocks() ? 1 << recipe_.block.row_shift : 1;
    const int width = std::min(1 << recipe_.block.col_shift, round_up(panel.extent.cols, 7));
    const int count = shift_up(panel.extent.cols, recipe_.block.col_shift);
    const auto blocks = [&](int r) { return Blocks{panel.type, panel.row_at(r), count, width}; };
    for (int top = 0; top < panel.extent.rows; top += height) {
      const int bottom = std::min(top + height, panel.extent.rows);
      scaler_.start(count);
      for (int r = top; r < bottom; ++r) scaler_.measure(blocks(r));
      if (recipe_.has_whole_scale()) amax_ = at_least(amax_, scaler_.amax());
      scaler_.find_scales(blocks(top), whole_);
      scaler_.store_scales(map, panel.row + top, panel.col, bottom - top);
      for (int r = top; r < bottom; ++r)
        scaler_.encode(blocks(r), map, panel.row + r, panel.col, panel.extent.cols);
    }
  }

  void dequantize() {
    const float global = recipe_.has_global_scale() ? job_.global_scale[task_.segment.index] : 1.0F;
    const int width = std::min(1 << recipe_.block.col_shift, kRun);
    const Type type = scheme_.type;
    float* values = scratch_.values.data();
    for (int row = task_.row; row < row_end(); ++row) {
      const std::optional<OutputMap> map = map_of(row);
      for_each_run(kRun, [&](int col, int count) {
        if (map) {
          loops_.decode(recipe_.element, map->codes_at(recipe_, row, col), count, values);
        } else {
          std::fill_n(values, count, 0.0F);
        }
        for (int first = 0; map && first < count; first += width) {
          const float scale = decode_scale(recipe_, map->load_scale(recipe_, row, col + first));
          const int32_t zero = recipe_.affine != 0 ? *map->zero_point_at(recipe_, row, col + first) : 0;
          loops_.rescale(type, values + first, std::min(count - first, width), static_cast<float>(zero),
                         scale, global);
        }
        loops_.store(
            type, values, count,
            job_.values + ((task_.segment.first_row + row) * job_.values_stride + col) * size_of(type));
      });
    }
  }

  const Loops& loops_;
  const Task& task_;
  const Scheme& scheme_;
  const Recipe& recipe_;
  const Job& job_;
  Scratch& scratch_;
  Source source_;
  Scaler scaler_;
  OutputMap plain_;
  Scale whole_{};  // of the tensor, or of the current row
  Magnitude amax_ = 0;
};

}  // namespace

void run_task(const Loops& loops, const Task& task, Scratch& scratch) { Worker(loops, task, scratch).run(); }

}  // namespace pdlq::cpu
