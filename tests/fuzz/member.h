// One fuzzed tensor of a group. Each of its buffers is a heap block that ends exactly where the descriptor
// or pdlq_output_sizes says, so that AddressSanitizer sees one byte too many.
#pragma once

#include <pdlquant/pdlquant.h>

#include <bit>
#include <memory>
#include <random>
#include <string>

#include "choices.h"

namespace fuzz {

inline int64_t size_of_type(int64_t type) { return type == PDLQ_TYPE_FP32 ? 4 : 2; }

inline int last_value_of(const char* field) {
  int last = 0;
  while (pdlq_recipe_option_name(field, last + 1) != nullptr) ++last;
  return last;
}

class Member {
 public:
  Member(Choices& choose, const Wire& wire) : choose_(choose) {
    make_recipe();
    describe();
    tensor_ = wire.received(tensor_);
    measured_ = pdlq_output_sizes(&tensor_, sizeof tensor_, &sizes_, sizeof sizes_) == PDLQ_OK;
    if (measured_) allocate();
    tensor_ = wire.received(tensor_);
  }

  [[nodiscard]] const pdlq_tensor& tensor() const { return tensor_; }
  // If not, any call that takes the tensor must refuse it before it follows a pointer.
  [[nodiscard]] bool measured() const { return measured_; }
  [[nodiscard]] bool too_large() const { return too_large_; }
  [[nodiscard]] int64_t input_width() const { return traits_.input_width; }
  [[nodiscard]] int64_t decoded_rows() const { return tensor_.slots_type != 0 ? tensor_.rows : sizes_.rows; }

  [[nodiscard]] const std::vector<Bytes>& buffers() const { return buffers_; }
  void restore(const std::vector<Bytes>& saved) {
    for (size_t i = 0; i < saved.size(); ++i) std::ranges::copy(saved[i], buffers_[i].begin());
  }

  // A block of arbitrary bits that starts up to three elements off the allocator's alignment.
  template <class T = void>
  T* block(int64_t bytes, int64_t element_size) {
    too_large_ = too_large_ || bytes > kMostBytes;
    if (too_large_) return marker<T>();
    const auto skipped = static_cast<size_t>(choose_.up_to(3) * element_size);
    Bytes& buffer = buffers_.emplace_back(skipped + static_cast<size_t>(bytes));
    fill(buffer);
    return reinterpret_cast<T*>(buffer.data() + skipped);
  }

  // Room for rows under `stride`. A stride that must be refused gets none.
  void* matrix(int64_t rows, int64_t cols, int64_t stride, int64_t type) {
    if (stride < 0 || stride > PDLQ_MAX_SPAN / std::max<int64_t>(rows, 1)) return marker();
    const int64_t last_row = (rows - 1) * (stride == 0 ? cols : stride);
    return block(rows * cols == 0 ? 0 : (last_row + cols) * size_of_type(type), size_of_type(type));
  }

  int64_t stride(int64_t width) {
    if (!choose_.often()) return 0;
    return choose_.rarely() ? choose_.number(9) : std::clamp<int64_t>(width, 0, 1 << 30) + choose_.up_to(9);
  }

 private:
  static constexpr int64_t kMostBytes = 1 << 17;

  // Stands for "set" until the size is known, and faults if it is followed.
  template <class T = void>
  static T* marker(bool set = true) {
    return reinterpret_cast<T*>(set ? uintptr_t{64} : 0);
  }

  [[nodiscard]] bool takes(const std::string& operand) const {
    return (" " + std::string(traits_.operands) + " ").find(" " + operand + " ") != std::string::npos;
  }

  float any_float() {
    return choose_.often() ? std::bit_cast<float>(choose_.ConsumeIntegral<uint32_t>()) : 1.5F;
  }

  void make_recipe() {
    const auto option = [&](const char* field) { return choose_.option(last_value_of(field)); };
    const pdlq_recipe_options wanted{
        choose_.number<int32_t>(last_value_of("format")),
        option("block"),
        option("numerics"),
        option("scale_rounding"),
        option("layout"),
        option("transposed"),
        option("nonfinite"),
        option("prologue"),
        choose_.often() ? (choose_.rarely() ? choose_.number<int32_t>(300) : 1 << choose_.up_to(8)) : 0,
        option("rounding"),
        option("hadamard"),
        option("asymmetric"),
        option("scale_search")};
    Bytes sent = choose_.wire<pdlq_recipe_options>().pack_one(wanted);
    pdlq_recipe* recipe = nullptr;
    if (pdlq_recipe_create(as<pdlq_recipe_options>(sent), sent.size(), &recipe) == PDLQ_OK) {
      pdlq_recipe_get_traits(recipe, &traits_, sizeof traits_);
    }
    recipe_.reset(recipe);
  }

  void describe() {
    pdlq_tensor& t = tensor_;
    t.recipe = recipe_.get();
    t.input = marker();
    t.input_type = choose_.rarely() ? choose_.number(4) : PDLQ_TYPE_BF16 + choose_.up_to(2);
    t.rows = choose_.number(choose_.often() ? 300 : 20);
    t.cols = choose_.number(choose_.often() ? 1100 : 70);
    t.input_stride = stride(t.cols);
    if (choose_.sets(traits_.writes_plain != 0)) {
      t.codes_stride = stride(t.cols);
      t.scales_stride = stride(choose_.up_to(300));
    }
    if (choose_.sets(traits_.writes_transposed != 0)) {
      t.transposed_codes_stride = stride(t.rows);
      t.transposed_scales_stride = stride(choose_.up_to(1100));
    }

    const bool whole = takes("given_amax");
    t.global_scale = marker<float>(takes("global_scale") != choose_.rarely());
    t.given_scale = marker<float>(choose_.sets(whole));
    t.given_amax = marker<float>(choose_.sets(whole && t.given_scale == nullptr));
    t.amax = marker<float>(choose_.sets(whole));
    if (choose_.sets(whole && t.given_scale == nullptr && t.given_amax == nullptr))
      t.share_id = choose_.number(2);

    const bool normalizes = traits_.normalizes != 0;
    t.offsets = marker<int32_t>(choose_.sets(!normalizes));
    t.counts = marker<int32_t>(choose_.sets(!normalizes && t.offsets == nullptr));
    if ((t.offsets != nullptr || t.counts != nullptr) != choose_.rarely()) t.segments = choose_.number(40);
    if (choose_.sets(t.counts != nullptr)) t.expected_rows = choose_.number(40);

    t.residual = marker(choose_.sets(normalizes));
    t.residual_out = marker(choose_.sets(t.residual != nullptr));
    t.weight = marker(choose_.sets(normalizes));
    if (choose_.sets(t.residual != nullptr)) t.residual_stride = stride(t.cols);
    if (choose_.sets(t.residual_out != nullptr)) t.residual_out_stride = stride(t.cols);
    if (choose_.sets(t.weight != nullptr)) t.weight_type = choose_.number<int32_t>(PDLQ_TYPE_FP32);
    if (choose_.sets(normalizes)) t.epsilon = any_float();
    describe_further_options();
  }

  void describe_further_options() {
    pdlq_tensor& t = tensor_;
    for (float* number : {&t.limit, &t.alpha, &t.beta}) {
      if (choose_.sets(traits_.takes_gate != 0)) *number = any_float();
    }
    if (choose_.often() && choose_.often()) t.amax_cap = any_float();
    t.values_out = marker(choose_.sets(takes("values_out")));
    if (choose_.sets(t.values_out != nullptr)) t.values_out_stride = stride(t.cols);
    if (choose_.sets(t.values_out != nullptr)) t.values_out_type = choose_.number<int32_t>(PDLQ_TYPE_FP32);
    if (choose_.sets(takes("slots") && t.segments == 0)) {
      t.slots = marker();
      t.slots_type = choose_.rarely() ? choose_.number<int32_t>(6) : PDLQ_TYPE_INT32 + choose_.up_to(1);
      t.page_rows = choose_.number(5);
      t.slot_count =
          choose_.rarely() ? choose_.number(99) : std::clamp<int64_t>(t.page_rows, 1, 5) * choose_.up_to(70);
      t.codes_page_stride = stride(5 * (std::clamp<int64_t>(t.cols, 0, 1100) + 9));
      t.scales_page_stride = stride(choose_.up_to(1600));
    }
    t.sizes_out = marker<int32_t>((takes("sizes_out") && t.segments != 0) != choose_.rarely());
    t.seed = marker<int64_t>(takes("seed") != choose_.rarely());
    if (choose_.sets(t.seed != nullptr)) t.seed_offset = choose_.number(9);
    t.grad = marker(takes("grad") != choose_.rarely());
    if (choose_.sets(t.grad != nullptr)) t.grad_stride = stride(t.cols / 2);
    const bool twins = traits_.has_transposed_scale != 0;
    t.transposed_global_scale = marker<float>(twins != choose_.rarely());
    t.transposed_given_scale = marker<float>(choose_.sets(twins));
    t.transposed_given_amax = marker<float>(choose_.sets(twins && t.transposed_given_scale == nullptr));
    t.transposed_amax = marker<float>(choose_.sets(twins));
  }

  void allocate() {
    pdlq_tensor& t = tensor_;
    t.input = choose_.rarely() ? nullptr : matrix(t.rows, t.cols, t.input_stride, t.input_type);
    const auto output = [&](int64_t bytes, int64_t alignment) {
      return (bytes > 0) != choose_.rarely() ? block(bytes, alignment) : nullptr;
    };
    const int64_t scale_alignment = choose_.rarely() ? 1 : traits_.scale_bytes;
    t.codes = output(sizes_.codes_bytes, 1);
    t.transposed_codes = output(sizes_.transposed_codes_bytes, 1);
    t.scales = output(sizes_.scales_bytes, scale_alignment);
    t.transposed_scales = output(sizes_.transposed_scales_bytes, scale_alignment);

    const auto floats = [&](const float* set) {
      return set != nullptr ? block<float>(4 * sizes_.whole_tensor_scales, 4) : nullptr;
    };
    t.global_scale = floats(t.global_scale);
    t.given_scale = floats(t.given_scale);
    t.given_amax = floats(t.given_amax);
    t.amax = floats(t.amax);
    t.transposed_global_scale = floats(t.transposed_global_scale);
    t.transposed_given_scale = floats(t.transposed_given_scale);
    t.transposed_given_amax = floats(t.transposed_given_amax);
    t.transposed_amax = floats(t.transposed_amax);
    t.zero_points = static_cast<int32_t*>(output(sizes_.zero_points_bytes, 4));

    if (t.offsets != nullptr) t.offsets = segment_sizes();
    if (t.counts != nullptr) t.counts = segment_sizes();
    if (t.residual != nullptr) t.residual = matrix(t.rows, t.cols, t.residual_stride, t.input_type);
    if (t.residual_out != nullptr)
      t.residual_out = matrix(t.rows, t.cols, t.residual_out_stride, t.input_type);
    const int64_t weight_size = size_of_type(t.weight_type == 0 ? t.input_type : t.weight_type);
    if (t.weight != nullptr) t.weight = block(t.cols * weight_size, weight_size);
    if (t.values_out != nullptr)
      t.values_out = matrix(t.rows, t.cols / input_width(), t.values_out_stride, PDLQ_TYPE_BF16);
    if (t.slots != nullptr) t.slots = t.slots_type == PDLQ_TYPE_INT32 ? slots<int32_t>() : slots<int64_t>();
    if (t.sizes_out != nullptr) t.sizes_out = block<int32_t>(4 * t.segments, 4);
    if (t.seed != nullptr) t.seed = block<int64_t>(16, 8);
    if (t.grad != nullptr) t.grad = matrix(t.rows, t.cols / 2, t.grad_stride, t.input_type);
    too_large_ = too_large_ || std::max({t.rows, t.cols, sizes_.rows}) > kMostBytes;
  }

  // Any values, but none twice, since such a row holds unspecified bytes.
  template <class T>
  const void* slots() {
    auto* first = block<T>(tensor_.rows * int64_t{sizeof(T)}, sizeof(T));
    if (too_large_) return first;
    auto next = static_cast<std::make_unsigned_t<T>>(choose_.number(9));
    const auto step = static_cast<std::make_unsigned_t<T>>(choose_.number(2)) | 1U;
    for (T& slot : std::span(first, static_cast<size_t>(tensor_.rows)))
      slot = static_cast<T>((next += step) - 3);
    return first;
  }

  // In any order, and past the rows at times: the library must clamp them.
  const int32_t* segment_sizes() {
    auto* sizes = block<int32_t>(4 * tensor_.segments, 4);
    if (too_large_) return sizes;
    const int most = static_cast<int>(tensor_.rows) + 2;
    const std::span all(sizes, static_cast<size_t>(tensor_.segments));
    std::ranges::generate(all, [&] { return choose_.number<int32_t>(most); });
    if (choose_.ConsumeBool()) std::ranges::sort(all);
    return sizes;
  }

  // Repeats a short random run, masked so that a buffer can be free of NaN, tiny or all zeros. The run's
  // length is odd, so that every byte of it falls in every place of an element.
  __attribute__((no_sanitize("coverage"))) void fill(Bytes& buffer) {
    const auto mask = static_cast<uint8_t>(~choose_.ConsumeIntegral<uint8_t>());
    std::minstd_rand random(choose_.ConsumeIntegral<uint8_t>());
    size_t filled = std::min<size_t>(buffer.size(), 67);
    for (size_t i = 0; i < filled; ++i) buffer[i] = static_cast<uint8_t>(random() >> 8) & mask;
    for (; filled < buffer.size(); filled *= 2) {
      std::memcpy(&buffer[filled], buffer.data(), std::min(filled, buffer.size() - filled));
    }
  }

  Choices& choose_;
  std::unique_ptr<pdlq_recipe, decltype(&pdlq_recipe_destroy)> recipe_{nullptr, pdlq_recipe_destroy};
  pdlq_recipe_traits traits_{
      .operands = "", .scale_bytes = 1, .input_width = 1};  // these stand if the recipe is refused
  pdlq_tensor tensor_{};
  pdlq_sizes sizes_{};
  std::vector<Bytes> buffers_;
  bool measured_ = false;
  bool too_large_ = false;
};

}  // namespace fuzz
