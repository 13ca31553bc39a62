// The benchmark's own use of the GPU: memory, inputs, the limit and the stopwatch.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace pdlq::bench {

using Memory = std::shared_ptr<uint8_t>;

// Starts CUDA, and returns the GPU's name.
std::string start_gpu();
void* stream();
void synchronize();
int64_t free_gpu_bytes();

Memory gpu_memory(int64_t bytes);
Memory pinned_memory(int64_t bytes);
void copy(void* to, const void* from, int64_t bytes);
void fill(void* to, uint8_t byte, int64_t bytes);
void fill_random(void* to, int32_t type, int64_t bytes);

// The median time of one call, over replays of a graph that holds call(0) to call(calls - 1).
double graph_us(int calls, const std::function<void(int)>& call);

// The limit: a cast between bf16 and FP8 with no scale, in one ordinary launch.
void bare_cast(void* bf16, void* fp8, int64_t values, bool narrows);

// The limit of a chain: that cast to FP8 in `launches` parts, of which the first syncs and all but the last
// trigger.
void chained_cast(void* bf16, void* fp8, int64_t values, int64_t launches);

}  // namespace pdlq::bench
