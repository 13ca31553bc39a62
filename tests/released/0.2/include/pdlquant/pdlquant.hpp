// pdlquant for C++20: handles that free themselves, spans and exceptions, over the C ABI of pdlquant.h.
// The descriptors and options are the C structs, and that header documents them.
// SPDX-License-Identifier: Apache-2.0
#ifndef PDLQUANT_PDLQUANT_HPP
#define PDLQUANT_PDLQUANT_HPP

#include <pdlquant/pdlquant.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace pdlquant {

// A failed call. what() is the library's message.
class Error : public std::runtime_error {
 public:
  Error(pdlq_status status, const char* message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] pdlq_status status() const noexcept { return status_; }

 private:
  pdlq_status status_;
};

// Throws unless a C call succeeded.
inline void check(pdlq_status status) {
  if (status != PDLQ_OK) throw Error(status, pdlq_last_error());
}

[[nodiscard]] inline std::string_view version() { return pdlq_version(); }

[[nodiscard]] inline std::int32_t device_count() {
  std::int32_t count = 0;
  check(pdlq_device_count(&count));
  return count;
}

[[nodiscard]] inline pdlq_sizes output_sizes(const pdlq_tensor& tensor) {
  pdlq_sizes sizes{};
  check(pdlq_output_sizes(&tensor, sizeof tensor, &sizes, sizeof sizes));
  return sizes;
}

inline void set_log_callback(std::int32_t level, pdlq_log_callback callback = nullptr, void* user = nullptr) {
  check(pdlq_set_log_callback(level, callback, user));
}

namespace detail {

// Owns a C handle: movable, not copyable. The library refuses a moved-from one, which is null.
template <class T, void (*destroy)(T*)>
class Handle {
 public:
  [[nodiscard]] const T* get() const noexcept { return pointer_.get(); }

 protected:
  template <class Create, class... Arguments>
  explicit Handle(Create create, Arguments... arguments) {
    T* created = nullptr;
    check(create(arguments..., &created));
    pointer_.reset(created);
  }

 private:
  struct Destroy {
    void operator()(T* handle) const noexcept { destroy(handle); }
  };
  std::unique_ptr<T, Destroy> pointer_;
};

}  // namespace detail

// How to quantize. A descriptor borrows it: `.recipe = recipe.get()`.
class Recipe : public detail::Handle<pdlq_recipe, pdlq_recipe_destroy> {
 public:
  explicit Recipe(const pdlq_recipe_options& options = {})
      : Handle(pdlq_recipe_create, &options, sizeof options) {}

  // The options, with the default block and rounding resolved.
  [[nodiscard]] pdlq_recipe_options options() const {
    pdlq_recipe_options resolved{};
    check(pdlq_recipe_get_options(get(), &resolved, sizeof resolved));
    return resolved;
  }

  // What follows from them. Its strings hold as long as this recipe does.
  [[nodiscard]] pdlq_recipe_traits traits() const {
    pdlq_recipe_traits told{};
    check(pdlq_recipe_get_traits(get(), &told, sizeof told));
    return told;
  }
};

// A pdlq_launch that owns its indices. It never grows, since programs may bind its fields by position.
struct Launch {
  std::vector<std::uint32_t> tensors;
  std::int32_t pass = 0;    // PDLQ_PASS_*
  std::uint32_t roles = 0;  // PDLQ_ROLE_*
};

// Where to run: the CPU, unless the options say otherwise.
class Context : public detail::Handle<pdlq_context, pdlq_context_destroy> {
 public:
  explicit Context(const pdlq_context_options& options = {})
      : Handle(pdlq_context_create, &options, sizeof options) {}

  [[nodiscard]] static Context cuda(std::int32_t ordinal = 0) {
    pdlq_context_options options{};
    options.device_kind = PDLQ_DEVICE_CUDA;
    options.device_ordinal = ordinal;
    return Context(options);
  }

  void quantize(std::span<const pdlq_tensor> group, const pdlq_call_options& options = {}) const {
    call(pdlq_quantize_group, group, &options, sizeof options);
  }

  void amax(std::span<const pdlq_tensor> group, const pdlq_call_options& options = {}) const {
    call(pdlq_amax_group, group, &options, sizeof options);
  }

  void dequantize(std::span<const pdlq_quantized> group, const pdlq_call_options& options = {}) const {
    call(pdlq_dequantize_group, group, &options, sizeof options);
  }

  [[nodiscard]] std::uint64_t workspace_size(std::span<const pdlq_tensor> group) const {
    std::uint64_t bytes = 0;
    call(pdlq_workspace_size, group, &bytes);
    return bytes;
  }

  // The launches that quantize() would make.
  [[nodiscard]] std::vector<Launch> describe(std::span<const pdlq_tensor> group,
                                             const pdlq_call_options& options = {}) const {
    return collect(group, options).launches;
  }

  // The name of the compiled kernel that runs each of them.
  [[nodiscard]] std::vector<std::string_view> variants(std::span<const pdlq_tensor> group,
                                                       const pdlq_call_options& options = {}) const {
    return collect(group, options).variants;
  }

 private:
  struct Collector {
    std::vector<Launch> launches;
    std::vector<std::string_view> variants;
    std::exception_ptr failure;  // held back, because no exception may cross the C ABI

    static void visit(const pdlq_launch* launch, std::size_t launch_size, void* user) noexcept {
      auto& self = *static_cast<Collector*>(user);
      try {
        self.launches.push_back(
            {{launch->tensors, launch->tensors + launch->tensor_count}, launch->pass, launch->roles});
        // An older library's launches end before their variant.
        self.variants.emplace_back(launch_size > offsetof(pdlq_launch, variant) ? launch->variant : "");
      } catch (...) {
        self.failure = std::current_exception();
      }
    }
  };

  [[nodiscard]] Collector collect(std::span<const pdlq_tensor> group,
                                  const pdlq_call_options& options) const {
    Collector collector;
    call(pdlq_describe_group, group, &options, sizeof options, Collector::visit, &collector);
    if (collector.failure) std::rethrow_exception(collector.failure);
    return collector;
  }

  template <class Function, class Descriptor, class... Rest>
  void call(Function function, std::span<const Descriptor> group, Rest... rest) const {
    check(function(get(), group.data(), group.size(), sizeof(Descriptor), rest...));
  }
};

// A checked group, to run many times. It outlives its context and recipes; its buffers must outlive its runs.
class Plan : public detail::Handle<pdlq_plan, pdlq_plan_destroy> {
 public:
  Plan(const Context& context, std::span<const pdlq_tensor> group, const pdlq_call_options& options = {})
      : Handle(pdlq_plan_create, context.get(), group.data(), group.size(), sizeof(pdlq_tensor), &options,
               sizeof options) {}

  void run(const pdlq_call_options& options = {}) const {
    check(pdlq_plan_run(get(), &options, sizeof options));
  }
};

}  // namespace pdlquant

#endif  // PDLQUANT_PDLQUANT_HPP
