#include "cuda/host/runtime.h"

#include <cuda.h>
#include <dlfcn.h>
#include <algorithm>
#include <array>

#include "check/error.h"
#include "check/text.h"

namespace pdlq::cuda {
namespace {

// A function of the driver, or null if nothing has loaded the driver.
template <class Function>
Function* driver_function(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return nullptr;
  void* function = dlsym(driver, name);
  dlclose(driver);
  return reinterpret_cast<Function*>(function);
}

pdlq_status status_of(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return PDLQ_ERROR_OUT_OF_MEMORY;
    case cudaErrorInsufficientDriver:
    case cudaErrorNoDevice:
    case cudaErrorStubLibrary:
    case cudaErrorInvalidDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion: return PDLQ_ERROR_NO_DEVICE;
    default: return PDLQ_ERROR_CUDA;
  }
}

// The errors after which CUDA's documentation says that the process must be relaunched.
bool is_sticky(cudaError_t error) {
  // CUDA 12.4 has no names for these two.
  constexpr int kContained = 226;
  constexpr int kTensorMemoryLeak = 721;
  constexpr auto kSticky =
      std::to_array<int>({kContained, kTensorMemoryLeak, cudaErrorIllegalAddress, cudaErrorLaunchTimeout,
                          cudaErrorAssert, cudaErrorHardwareStackError, cudaErrorIllegalInstruction,
                          cudaErrorMisalignedAddress, cudaErrorInvalidAddressSpace, cudaErrorInvalidPc,
                          cudaErrorLaunchFailure, cudaErrorMpsClientTerminated, cudaErrorExternalDevice});
  return std::ranges::count(kSticky, error) != 0;
}

std::string version_text(int version) { return formatted("{}.{}", version / 1000, version % 1000 / 10); }

// What CUDA's own words leave out.
std::string advice_on(cudaError_t error) {
  if (is_sticky(error)) {
    return ". This error is sticky: any earlier kernel of this process may have caused it, and all CUDA work "
           "fails until the process is restarted";
  }
  if (error != cudaErrorInsufficientDriver && error != cudaErrorCallRequiresNewerDriver &&
      error != cudaErrorUnsupportedPtxVersion)
    return "";
  const int driver = driver_version();
  if (driver == 0) return ". No NVIDIA driver is installed";
  return formatted(
      ". The driver supports CUDA {}, and pdlquant was built with CUDA {}: update the driver, or build "
      "pdlquant "
      "with a toolkit no newer than it",
      version_text(driver), version_text(CUDART_VERSION));
}

}  // namespace

int driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

std::string message_of(cudaError_t error, const char* doing) {
  return formatted("{}: {} ({}){}", doing, cudaGetErrorString(error), cudaGetErrorName(error),
                   advice_on(error));
}

void check(cudaError_t error, const char* doing) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  throw Error(status_of(error), message_of(error, doing));
}

DeviceScope::DeviceScope(int ordinal) {
  check(cudaGetDevice(&previous_ordinal_), "reading the current CUDA device");
  static auto* const get_current = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  if (get_current != nullptr) get_current(reinterpret_cast<CUcontext*>(&previous_context_));
  // With no context current, the ordinal is only our runtime's memory of an earlier scope, and a launch would
  // bind that device for good.
  if (previous_ordinal_ == ordinal && (previous_context_ != nullptr || ordinal == 0)) return;
  check(cudaSetDevice(ordinal), "selecting the CUDA device");
  switched_ = true;
}

// cudaSetDevice would make a context, of hundreds of megabytes, on a device that the thread never used.
DeviceScope::~DeviceScope() {
  if (!switched_) return;
  static auto* const set_current = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (set_current != nullptr) {
    set_current(static_cast<CUcontext>(previous_context_));
  } else {
    cudaSetDevice(previous_ordinal_);
  }
}

std::optional<uint64_t> current_context_id() {
  static auto* const get_id = driver_function<decltype(cuCtxGetId)>("cuCtxGetId");
  unsigned long long id = 0;
  if (get_id == nullptr || get_id(nullptr, &id) != CUDA_SUCCESS) return std::nullopt;
  return id;
}

bool has_primary_context(int ordinal) {
  static auto* const get_state =
      driver_function<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  unsigned flags = 0;
  int is_active = 0;
  return get_state != nullptr && get_state(ordinal, &flags, &is_active) == CUDA_SUCCESS && is_active != 0;
}

bool driver_is_loaded() { return driver_function<decltype(cuInit)>("cuInit") != nullptr; }

bool is_device_memory(const void* pointer) {
  auto* const get_attributes = driver_function<decltype(cuPointerGetAttributes)>("cuPointerGetAttributes");
  std::array attributes = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED};
  unsigned type = 0;
  unsigned managed = 0;
  std::array<void*, attributes.size()> results = {&type, &managed};
  return get_attributes != nullptr &&
         get_attributes(attributes.size(), attributes.data(), results.data(),
                        reinterpret_cast<CUdeviceptr>(pointer)) == CUDA_SUCCESS &&
         type == CU_MEMORYTYPE_DEVICE && managed == 0;
}

}  // namespace pdlq::cuda
