// The work of one task, compiled once for each instruction set.
#include "cpu/task.h"

#include <atomic>

#include "cpu/codes.h"
#include "cpu/values.h"

namespace pdlq::cpu {
namespace {

constexpr int kRun = Source::kMostValues;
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
  Worker(const Task& task, Scratch& scratch)
      : task_(task),
        scheme_(task.item->scheme),
        recipe_(scheme_.recipe),
        job_(task.item->job),
        scratch_(scratch),
        source_(scheme_, job_, task.segment.first_row),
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
      source_.load(row, col, count, norm, Source::Read::kEarly, scratch_.values.data());
      amax = at_least(amax, source_.measure(scratch_.values.data(), count));
    });
    return amax;
  }

  void load_padded(int row, int col, int count, float norm, float* values) {
    source_.load(row, col, count, norm, Source::Read::kLast, values);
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
        load_padded(row, col, count, norm, scratch_.values.data());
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
        load_padded(task_.row + r, col, count, norms[static_cast<size_t>(r)],
                    square + ptrdiff_t{r} * kSquare);
      }
      const std::array<Panel, 2> panels = {Panel{square, task_.row, col, {rows, count}},
                                           Panel{turned, col, task_.row, {count, rows}}};
      if (recipe_.writes_transposed()) transpose(square, turned);
      for (size_t side = recipe_.writes_plain() ? 0 : 1; side < (recipe_.writes_transposed() ? 2 : 1);
           ++side) {
        cast(side == 0 ? plain_ : transposed_view(scheme_, job_, task_.segment), panels[side]);
      }
    });
  }

  // In small squares, since a column of the whole one falls into too few cache sets.
  static void transpose(const float* from, float* to) {
    constexpr int kSide = 8;
    for (int row = 0; row < kSquare; row += kSide) {
      for (int col = 0; col < kSquare; ++col) {
        for (int r = row; r < row + kSide; ++r) to[col * kSquare + r] = from[r * kSquare + col];
      }
    }
  }

  // Scales first, then codes: separate loops keep the divisions of neighbouring blocks in flight together.
  void cast(const View& view, const Panel& panel) {
    const int height = recipe_.has_square_blocks() ? 1 << recipe_.block.row_shift : 1;
    const int width = std::min(1 << recipe_.block.col_shift, round_up(panel.extent.cols, 7));
    for (int top = 0; top < panel.extent.rows; top += height) {
      const Panel band = {panel.values + ptrdiff_t{top} * kSquare,
                          panel.row + top,
                          panel.col,
                          {std::min(panel.extent.rows - top, height), panel.extent.cols}};
      find_scales(view, band, width);
      for (int r = 0; r < band.extent.rows; ++r) {
        encode_row(band.values + ptrdiff_t{r} * kSquare, band.extent.cols, width);
        store_codes(recipe_.element, codes_.data(), band.extent.cols,
                    view.codes_at(recipe_, band.row + r, band.col));
      }
    }
  }

  void find_scales(const View& view, const Panel& band, int width) {
    const bool given = recipe_.block.col_shift == kWholeShift;
    const int stored_rows = recipe_.scale_row_shift() == 0 ? band.extent.rows : 1;
    Scale* scale = scales_.data();
    for (int col = 0; col < band.extent.cols; col += width, ++scale) {
      Magnitude amax = 0;
      for (int r = 0; r < band.extent.rows; ++r) {
        amax = at_least(amax, source_.measure(band.values + ptrdiff_t{r} * kSquare + col, width));
      }
      amax_ = at_least(amax_, amax);
      *scale = given ? whole_ : block_scale(recipe_.rule, amax, whole_);
      for (int r = 0; r < stored_rows && !given; ++r)
        view.store_scale(recipe_, band.row + r, band.col + col, scale->stored);
    }
  }

  void encode_row(const float* values, int count, int width) {
    with_encoding(recipe_.element, [&](auto encoding) {
      const Scale* scale = scales_.data();
      for (int col = 0; col < count; col += width, ++scale) {
        encode_values<decltype(encoding)>(values + col, width, *scale, recipe_.rule.divides(),
                                          codes_.data() + col);
      }
    });
  }

  void dequantize() {
    const float global = recipe_.has_global_scale() ? job_.global_scale[task_.segment.index] : 1.0F;
    const int width = std::min(1 << recipe_.block.col_shift, kRun);
    const Type type = scheme_.type;
    float* values = scratch_.values.data();
    for (int row = task_.row; row < row_end(); ++row) {
      for_each_run(kRun, [&](int col, int count) {
        with_encoding(recipe_.element, [&](auto encoding) {
          decode_values<decltype(encoding)>(plain_.codes_at(recipe_, row, col), count, values);
        });
        for (int first = 0; first < count; first += width) {
          const float scale = decode_scale(recipe_, plain_.load_scale(recipe_, row, col + first));
          const int end = std::min(first + width, count);
          for (int i = first; i < end; ++i) values[i] = saturate(type, values[i] * scale * global);
        }
        store_values(type, job_.values, (task_.segment.first_row + row) * job_.values_stride + col, count,
                     values);
      });
    }
  }

  const Task& task_;
  const Scheme scheme_;
  const Recipe& recipe_;
  const Job& job_;
  Scratch& scratch_;
  Source source_;
  View plain_;
  Scale whole_{};  // of the tensor, or of the current row
  Magnitude amax_ = 0;
  std::array<Scale, kRun / kLeastBlock> scales_{};
  alignas(64) std::array<uint8_t, kRun> codes_{};
};

[[gnu::flatten]] void run_baseline(const Task& task, Scratch& scratch) { Worker(task, scratch).run(); }

#ifdef __x86_64__
[[gnu::flatten, gnu::target("avx2,fma")]] void run_avx2(const Task& task, Scratch& scratch) {
  Worker(task, scratch).run();
}

[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512vl,avx512dq,fma")]] void run_avx512(const Task& task,
                                                                                        Scratch& scratch) {
  Worker(task, scratch).run();
}
#endif

}  // namespace

Isa best_isa() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kBaseline;
  const bool wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                    __builtin_cpu_supports("avx512dq");
  return wide ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kBaseline;
#endif
}

void run_task([[maybe_unused]] Isa isa, const Task& task, Scratch& scratch) {
#ifdef __x86_64__
  if (isa == Isa::kAvx512) return run_avx512(task, scratch);
  if (isa == Isa::kAvx2) return run_avx2(task, scratch);
#endif
  run_baseline(task, scratch);
}

}  // namespace pdlq::cpu
