// Memory, streams and graphs on either backend, so that one test serves both. It needs no CUDA header.
#pragma once

#include <pdlquant/pdlquant.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace pdlq::test {

enum class Backend : std::uint8_t { kCpu, kCuda };

using Bytes = std::vector<std::uint8_t>;
using Context = std::shared_ptr<pdlq_context>;
using Plan = std::shared_ptr<pdlq_plan>;

// What buffers hold before a call. It is NaN in every input type, and -1 as a segment's size.
constexpr std::uint8_t kPrefill = 0xFF;

// These throw the library's message, or CUDA's, which fails the running test.
void require(pdlq_status status);
void require_cuda(int error);

bool has_gpu();
Context make_context(const pdlq_context_options& options);
const pdlq_context* context_of(Backend backend);

// Exactly `bytes`, aligned to 256. From 1 GiB on, host memory is zero and costs only the pages touched.
// Throws std::bad_alloc where the machine has too little.
using Memory = std::shared_ptr<std::uint8_t>;
Memory allocate(Backend backend, std::size_t bytes);
Memory upload(Backend backend, std::span<const std::uint8_t> bytes);

// These are complete on return, and wait for no Stream. Either side of a copy may be on the host.
void copy(Backend backend, void* to, const void* from, std::size_t bytes);
void fill(Backend backend, void* to, std::uint8_t value, std::size_t bytes);
Bytes download(Backend backend, const void* from, std::size_t bytes);

// A non-blocking stream; on the CPU, nothing.
class Stream {
 public:
  explicit Stream(Backend backend);

  [[nodiscard]] void* get() const { return handle_.get(); }
  void wait() const;

  // Records `work` as a CUDA graph, and returns a function that replays it on this stream. The strictest
  // capture mode makes `work` fail if it synchronizes or allocates. On the CPU a replay calls `work`.
  [[nodiscard]] std::function<void()> capture(const std::function<void()>& work) const;

 private:
  std::shared_ptr<void> handle_;
};

}  // namespace pdlq::test
