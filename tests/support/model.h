#pragma once

#include "support/group.h"

namespace pdlq::test {

// The image that quantizing the group must leave, by the header's words alone. The CPU quantizes each
// segment by itself in the simplest form there is: dense, aligned, row-major and, without a prologue, in
// float32, padded with zeros to whole blocks, and transposed beforehand. This then places those bytes.
// It knows nothing of share_id.
Bytes expected_image(const Group& group);

}  // namespace pdlq::test
