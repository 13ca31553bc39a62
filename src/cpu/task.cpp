#include "cpu/task.h"

#include <atomic>

#include "cpu/source.h"

namespace pdlq::cpu {
namespace {

constexpr int kLeastBlock = 16;

void raise_amax(Magnitude* amaxes, int index, Magnitude amax) {
  if (amaxes == nullptr) return;
  const std::atomic_ref<Magnitude> slot(amaxes[index]);
  Magnitude seen = slot.load();
  while (seen < canonical(amax) && !slot.compare_exchange_weak(seen, canonical(amax))) {
  }
}

// Float32 values whose corner is a block's corner: one row, or a square. Zeros fill them out to whole
// multiples of kSquare across.
struct Panel {
  float* values;  // rows are kSquare apart
  int row;
  int col;
  Extent extent;
};

class Worker {
 public:
  Worker(const Loops& loops, const Task& task, Scratch& scratch)
      : loops_(loops),
        task_(task),
        scheme_(task.item->scheme),
        recipe_(scheme_.recipe),
        job_(task.item->job),
        scratch_(scratch),
        source_(loops, scheme_, job_, task.segment.first_row),
        plain_(plain_view(scheme_, job_, task.segment)) {}

  void run() {
    if (task_.step == Step::kDequantize) return dequantize();
    if (task_.step == Step::kAmax) {
      for (int row = task_.row; row < row_end(); ++row) amax_ = at_least(amax_, row_amax(row, 1));
      raise_amax(job_.joint_amax, task_.segment.index, amax_);
      return raise_amax(job_.amax, task_.segment.index, amax_);
    }
    if (recipe_.has_whole_scale()) whole_ = load_whole_scale(recipe_, job_, task_.segment);
    if (needs_squares(task_.step, recipe_)) {
      cast_squares();
    } else {
      cast_rows();
    }
    if (cast_records_amax(recipe_, job_)) raise_amax(job_.amax, task_.segment.index, amax_);
  }

 private:
  [[nodiscard]] int row_end() const { return task_.row + task_.extent.rows; }

  template <class Visitor>
  void for_each_run(int width, Visitor visit) const {
    const int end = task_.col + task_.extent.cols;
    for (int col = task_.col; col < end; col += width) visit(col, std::min(end - col, width));
  }

  Magnitude row_amax(int row, float norm) {
    Magnitude amax = 0;
    for_each_run(kRun, [&](int col, int count) {
      load_padded(row, col, count, norm, Source::Read::kEarly, scratch_.values.data());
      loops_.measure(scratch_.values.data(), 1, round_up(count, 7), recipe_.saturates != 0, &amax);
    });
    return amax;
  }

  void load_padded(int row, int col, int count, float norm, Source::Read read, float* values) {
    source_.load(row, col, count, norm, read, values);
    std::fill(values + count, values + round_up(count, 7), 0.0F);
  }

  void cast_rows() {
    for (int row = task_.row; row < row_end(); ++row) {
      const float norm = source_.norm_of(row);
      if (recipe_.per_row()) {
        whole_ = float_scale(recipe_.rule, row_amax(row, norm));
        plain_.store_scale(recipe_, row, 0, whole_.stored);
      }
      for_each_run(kRun, [&](int col, int count) {
        load_padded(row, col, count, norm, Source::Read::kLast, scratch_.values.data());
        cast(plain_, {scratch_.values.data(), row, col, {1, count}});
      });
    }
  }

  void cast_squares() {
    const int rows = task_.extent.rows;
    std::array<float, kSquare> norms{};
    for (int r = 0; r < rows; ++r) norms[static_cast<size_t>(r)] = source_.norm_of(task_.row + r);
    float* square = scratch_.values.data();
    float* turned = scratch_.other.data();
    std::fill(square + ptrdiff_t{rows} * kSquare, square + Scratch::kValues, 0.0F);
    for_each_run(kSquare, [&](int col, int count) {
      for (int r = 0; r < rows; ++r) {
        load_padded(task_.row + r, col, count, norms[static_cast<size_t>(r)], Source::Read::kLast,
                    square + ptrdiff_t{r} * kSquare);
      }
      if (recipe_.writes_plain()) cast(plain_, {square, task_.row, col, {rows, count}});
      if (!recipe_.writes_transposed()) return;
      loops_.transpose(square, turned);
      cast(transposed_view(scheme_, job_, task_.segment), {turned, col, task_.row, {count, rows}});
    });
  }

  void cast(const View& view, const Panel& panel) {
    const int height = recipe_.has_square_blocks() ? 1 << recipe_.block.row_shift : 1;
    const int width = std::min(1 << recipe_.block.col_shift, round_up(panel.extent.cols, 7));
    const int blocks = shift_up(panel.extent.cols, recipe_.block.col_shift);
    for (int top = 0; top < panel.extent.rows; top += height) {
      const Panel band = {panel.values + ptrdiff_t{top} * kSquare,
                          panel.row + top,
                          panel.col,
                          {std::min(panel.extent.rows - top, height), panel.extent.cols}};
      find_scales(view, band, blocks, width);
      for (int r = 0; r < band.extent.rows; ++r) {
        loops_.encode(recipe_, band.values + ptrdiff_t{r} * kSquare, blocks, width, scales_.data(),
                      codes_.data());
        store_codes(view.codes_at(recipe_, band.row + r, band.col),
                    code_bytes(recipe_.element, band.extent.cols));
      }
    }
  }

  void find_scales(const View& view, const Panel& band, int blocks, int width) {
    std::fill_n(amaxes_.begin(), blocks, 0);
    for (int r = 0; r < band.extent.rows; ++r) {
      loops_.measure(band.values + ptrdiff_t{r} * kSquare, blocks, width, recipe_.saturates != 0,
                     amaxes_.data());
    }
    if (recipe_.block.col_shift == kWholeShift) {
      amax_ = at_least(amax_, amaxes_[0]);
      scales_[0] = whole_;
      return;
    }
    const int stored_rows = recipe_.scale_row_shift() == 0 ? band.extent.rows : 1;
    for (size_t block = 0; block < static_cast<size_t>(blocks); ++block) {
      amax_ = at_least(amax_, amaxes_[block]);
      scales_[block] = block_scale(recipe_.rule, amaxes_[block], whole_);
      for (int r = 0; r < stored_rows; ++r) {
        view.store_scale(recipe_, band.row + r, band.col + static_cast<int>(block) * width,
                         scales_[block].stored);
      }
    }
  }

  void store_codes(uint8_t* to, int bytes) const {
    if (recipe_.element == Element::kE2m1) return loops_.pack_fp4(codes_.data(), bytes, to);
    std::copy_n(codes_.begin(), bytes, to);
  }

  void dequantize() {
    const float global = recipe_.has_global_scale() ? job_.global_scale[task_.segment.index] : 1.0F;
    const int width = std::min(1 << recipe_.block.col_shift, kRun);
    const Type type = scheme_.type;
    float* values = scratch_.values.data();
    for (int row = task_.row; row < row_end(); ++row) {
      for_each_run(kRun, [&](int col, int count) {
        loops_.decode(recipe_.element, plain_.codes_at(recipe_, row, col), count, values);
        for (int first = 0; first < count; first += width) {
          const float scale = decode_scale(recipe_, plain_.load_scale(recipe_, row, col + first));
          loops_.rescale(type, values + first, std::min(count - first, width), scale, global);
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
  View plain_;
  Scale whole_{};  // of the tensor, or of the current row
  Magnitude amax_ = 0;
  std::array<Scale, kRun / kLeastBlock> scales_{};
  std::array<Magnitude, kRun / kLeastBlock> amaxes_{};
  std::array<uint8_t, kRun> codes_{};
};

}  // namespace

void run_task(const Loops& loops, const Task& task, Scratch& scratch) { Worker(loops, task, scratch).run(); }

}  // namespace pdlq::cpu
