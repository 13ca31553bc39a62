// Another build or copy of the library, loaded beside the one that the tests link.
#pragma once

#include <dlfcn.h>

#include <memory>
#include <stdexcept>
#include <string>

#include "support/job.h"

// The library's own version of a function of the header.
#define PDLQ_FIND(library, function) (library).find<decltype(function)>(#function)

namespace pdlq::test {

class Library {
 public:
  Library(const std::string& path, Backend backend) {
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) throw std::runtime_error(dlerror());
    handle_.reset(handle, dlclose);

    const pdlq_context_options options = {.device_kind =
                                              backend == Backend::kCpu ? PDLQ_DEVICE_CPU : PDLQ_DEVICE_CUDA};
    pdlq_context* context = nullptr;
    check(PDLQ_FIND(*this, pdlq_context_create)(&options, sizeof options, &context));
    context_.reset(context, PDLQ_FIND(*this, pdlq_context_destroy));
    pdlq_recipe* recipe = nullptr;
    check(PDLQ_FIND(*this, pdlq_recipe_create)(nullptr, 0, &recipe));
    recipe_.reset(recipe, PDLQ_FIND(*this, pdlq_recipe_destroy));
  }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_.get(), name));
  }

  // These take a job of the default recipe, and put this library's handles in place of the job's.
  void quantize(const Job& job) const {
    check(PDLQ_FIND(*this, pdlq_quantize_group)(context_.get(), adopt(job).data(), job.tensors.size(),
                                                sizeof(pdlq_tensor), &job.options, sizeof job.options));
  }

  [[nodiscard]] std::vector<Launch> describe(const Job& job) const {
    std::vector<Launch> launches;
    check(PDLQ_FIND(*this, pdlq_describe_group)(context_.get(), adopt(job).data(), job.tensors.size(),
                                                sizeof(pdlq_tensor), &job.options, sizeof job.options,
                                                collect_launch, &launches));
    return launches;
  }

 private:
  void check(pdlq_status status) const {
    if (status != PDLQ_OK) throw std::runtime_error(PDLQ_FIND(*this, pdlq_last_error)());
  }

  [[nodiscard]] std::vector<pdlq_tensor> adopt(const Job& job) const {
    std::vector<pdlq_tensor> tensors = job.tensors;
    for (pdlq_tensor& tensor : tensors) tensor.recipe = recipe_.get();
    return tensors;
  }

  std::shared_ptr<void> handle_;
  Context context_;
  std::shared_ptr<pdlq_recipe> recipe_;
};

}  // namespace pdlq::test
