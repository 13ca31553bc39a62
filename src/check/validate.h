// From a caller's descriptors to checked items.
#pragma once

#include "check/descriptors.h"
#include "model/group.h"

namespace pdlq {

enum class Purpose : uint8_t {
  kQuery,   // needs no buffers
  kRun,     // gives no twins
  kLaunch,  // may give items with twins, so the descriptors must outlive the group
};

Group check_group(Operation operation, Descriptors<pdlq_tensor> tensors, Purpose purpose);
Group check_group(Descriptors<pdlq_quantized> tensors);

}  // namespace pdlq
