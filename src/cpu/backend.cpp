// Cuts a group into tasks and shares them out. Threads live only as long as a call, so a context has nothing
// that fork or unloading could break.
#include "cpu/backend.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <memory>
#include <system_error>
#include <thread>

#include "cpu/task.h"

namespace pdlq::cpu {
namespace {

// Starting a thread takes about as long as quantizing a third of this.
constexpr int64_t kLeastValuesPerThread = 1 << 18;

// A task of short rows has about two to this power values.
constexpr int kTaskShift = 17;

// Likewise its most columns, where it may split rows.
constexpr int kMostColsShift = 14;
constexpr int kMostSquareColsShift = 13;

// Rounds to nearest and keeps subnormals, whatever mode the calling thread is in.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  std::fenv_t saved_{};
};

template <class Visitor>
void for_each_segment(const Item& item, Visitor visit) {
  const Job& job = item.job;
  const Recipe& recipe = item.scheme.recipe;
  if (item.scheme.segments == Segments::kNone) return visit(only_segment(item.scheme, job));
  for (Segment segment; segment.index < job.segment_count; ++segment.index) {
    const int size = clamp_size(job, job.sizes[segment.index]);
    if (item.scheme.segments == Segments::kCounts) {
      visit(slab_segment(recipe, job, segment.index, size));
      continue;
    }
    segment.input_rows = std::max(size - segment.first_input_row, 0);
    segment.rows = round_up(segment.input_rows, recipe.pad_shift);
    visit(segment);
    segment.first_input_row += segment.input_rows;
    segment.first_row += segment.rows;
    segment.before.add(footprint(recipe, segment.rows));
  }
}

// The tasks of one step, numbered without being stored.
class TaskList {
 public:
  explicit TaskList(Step step) : step_(step) {}

  void add(const Item& item) {
    const Recipe& recipe = item.scheme.recipe;
    const bool squares = needs_squares(step_, recipe);
    const int rows_shift = std::max(4, kTaskShift - bit_width(static_cast<uint32_t>(item.job.cols) | 1U));
    const Shifts shape = {squares ? std::max(kPieceShift, rows_shift) : rows_shift,
                          needs_whole_rows(step_, recipe) ? kWholeShift
                          : squares                       ? kMostSquareColsShift
                                                          : kMostColsShift};
    for_each_segment(item, [&](const Segment& segment) {
      if (segment.rows == 0 || item.job.cols == 0) return;
      const int across = shift_up(item.job.cols, shape.col_shift);
      grids_.push_back({size_, &item, segment, shape, across});
      size_ += int64_t{shift_up(segment.rows, shape.row_shift)} * across;
      values_ += int64_t{segment.rows} * item.job.cols;
    });
  }

  void run(int most_threads, Isa isa) const {
    if (size_ == 0) return;
    const auto threads =
        static_cast<size_t>(std::min({int64_t{most_threads}, size_, 1 + values_ / kLeastValuesPerThread}));
    const auto scratch =
        std::make_unique_for_overwrite<Scratch[]>(threads);  // NOLINT(modernize-avoid-c-arrays)
    std::atomic<int64_t> next = 0;
    const auto work = [&](size_t thread) {
      const DefaultFloatMode mode;
      for (int64_t index = next++; index < size_; index = next++)
        (step_ == Step::kDequantize ? dequantize : quantize)(loops_for(isa), task(index), scratch[thread]);
    };
    std::vector<std::jthread> helpers;
    helpers.reserve(threads - 1);
    try {
      for (size_t thread = 1; thread < threads; ++thread) helpers.emplace_back(work, thread);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work
    }
    work(0);
  }

 private:
  struct Grid {
    int64_t first_task;
    const Item* item;
    Segment segment;
    Shifts shape;
    int across;
  };

  [[nodiscard]] Task task(int64_t index) const {
    const Grid& grid = *std::prev(std::ranges::upper_bound(grids_, index, {}, &Grid::first_task));
    const int row = static_cast<int>((index - grid.first_task) / grid.across) << grid.shape.row_shift;
    const int col = static_cast<int>((index - grid.first_task) % grid.across) << grid.shape.col_shift;
    return {step_,
            grid.item,
            grid.segment,
            {row,
             col,
             {std::min(grid.segment.rows - row, 1 << grid.shape.row_shift),
              std::min(grid.item->job.cols - col, 1 << grid.shape.col_shift)}}};
  }

  Step step_;
  std::vector<Grid> grids_;
  int64_t size_ = 0;
  int64_t values_ = 0;
};

void clear(const Job& job) {
  for (Magnitude* amaxes : {job.whole.amax, job.whole.joint_amax}) {
    if (amaxes != nullptr) std::fill_n(amaxes, job.segment_count, 0);
  }
}

void store_whole_scales(const Item& item) {
  const DefaultFloatMode mode;
  for_each_segment(item, [&](const Segment& segment) {
    store_whole_scale(item.scheme, item.job, segment, load_whole_scale(item.scheme, item.job, segment));
  });
}

void store_padded_sizes(const Item& item) {
  const bool are_offsets = item.scheme.segments == Segments::kOffsets;
  for_each_segment(item, [&](const Segment& segment) {
    item.job.sizes_out[segment.index] = (are_offsets ? segment.first_row : 0) + segment.rows;
  });
}

}  // namespace

void run(const Group& group, int threads, Isa isa) {
  TaskList amaxes(Step::kAmax);
  TaskList casts(group.operation == Operation::kDequantize ? Step::kDequantize : Step::kCast);
  for (const Item& item : group.items) {
    if (needs_amax(group.operation, item)) amaxes.add(item);
    if (needs_cast(group.operation, item)) casts.add(item);
  }

  for (const Item& item : group.items) clear(item.job);
  amaxes.run(threads, isa);
  casts.run(threads, isa);
  for (const Item& item : group.items) {
    if (group.operation == Operation::kQuantize && item.scheme.recipe.has_whole_scale())
      store_whole_scales(item);
    if (item.job.sizes_out != nullptr) store_padded_sizes(item);
  }
}

}  // namespace pdlq::cpu
