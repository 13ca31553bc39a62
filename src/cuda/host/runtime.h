// Careful use of the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <optional>
#include <string>

namespace pdlq::cuda {

// As CUDA numbers its versions, or 0 with no driver.
int driver_version();

// Says what was being done, and what the error means for the caller.
std::string message_of(cudaError_t error, const char* doing);

// Throws an Error with that message.
void check(cudaError_t error, const char* doing);

// Makes a device current, and then puts back what was.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int previous_ordinal_ = 0;
  void* previous_context_ = nullptr;
  bool switched_ = false;
};

// Lets this thread allocate and load while some stream is being captured, which would otherwise spoil that
// capture.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Unlike its handle, a CUDA context's id is never reused. Call it only once a device is open.
std::optional<uint64_t> current_context_id();

// Asking does not make that context. Call it only once a device is open.
bool has_primary_context(int ordinal);

// Neither of these starts CUDA.
bool driver_is_loaded();
bool is_device_memory(const void* pointer);

}  // namespace pdlq::cuda
