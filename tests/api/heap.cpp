#include "api/heap.h"

#include <cstdlib>
#include <new>

pdlq::test::Heap& pdlq::test::heap() {
  static constinit Heap counters;
  return counters;
}

#ifndef PDLQ_TEST_TSAN

// The other forms of new and delete call these, but a sanitizer's do not, so its nothrow new needs ours too.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  pdlq::test::Heap& heap = pdlq::test::heap();
  heap.bytes_requested += static_cast<std::int64_t>(bytes);
  if (heap.successes_before_failure >= 0 && heap.successes_before_failure.fetch_sub(1) == 0) return nullptr;
  void* block = std::malloc(bytes > 0 ? bytes : 1);
  if (block != nullptr) ++heap.live_blocks;
  return block;
}

void* operator new(std::size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  if (block != nullptr) --pdlq::test::heap().live_blocks;
  std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }

#endif
