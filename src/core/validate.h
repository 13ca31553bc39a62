// From a caller's descriptors to checked items.
#pragma once

#include <span>

#include "core/group.h"

namespace pdlq {

// The queries need no buffers.
enum class Pointers : bool { kIgnored, kRequired };

Group check_group(Operation operation, std::span<const pdlq_tensor> tensors, Pointers pointers);
Group check_group(std::span<const pdlq_quantized> tensors);

}  // namespace pdlq
