// For the tests and the fuzzer alike, so it needs only the header.
#pragma once

#include <pdlquant/pdlquant.h>

namespace pdlq::test {

// The plain outputs of `t`, as dequantizing takes them. Their shape and the output are the caller's to set.
inline pdlq_quantized stored_by(const pdlq_tensor& t) {
  const auto padded = [&](const int32_t* sizes) {
    return sizes != nullptr && t.sizes_out != nullptr ? t.sizes_out : sizes;
  };
  return {.recipe = t.recipe,
          .codes = t.codes,
          .scales = t.scales,
          .codes_stride = t.codes_stride,
          .scales_stride = t.scales_stride,
          .global_scale = t.global_scale,
          .offsets = padded(t.offsets),
          .counts = padded(t.counts),
          .segments = t.segments,
          .zero_points = t.zero_points,
          .slots_type = t.slots_type,
          .slots = t.slots,
          .slot_count = t.slot_count,
          .page_rows = t.page_rows,
          .codes_page_stride = t.codes_page_stride,
          .scales_page_stride = t.scales_page_stride};
}

}  // namespace pdlq::test
