// A workload's buffers, as offsets into three slabs, so that the same group can be made at many addresses
// and on either backend.
#pragma once

#include "common.h"
#include "workloads.h"

namespace pdlq::bench {

struct Slabs {
  uint8_t* values;    // the inputs, or what is dequantized to
  uint8_t* codes;     // all that quantizing writes
  uint8_t* operands;  // the counts, a given scale and a weight: small, and fresh in L2 in real use
};

class Arrangement {
 public:
  explicit Arrangement(const Workload& workload);

  [[nodiscard]] std::vector<pdlq_tensor> tensors(const Slabs& slabs) const;
  [[nodiscard]] std::vector<pdlq_quantized> quantized(const Slabs& slabs) const;

  int64_t values_bytes = 0;
  int64_t codes_bytes = 0;
  std::vector<uint8_t> operands;
  int64_t moved_bytes = 0;  // live values and codes, read or written once

 private:
  struct Offsets {
    int64_t input, residual, codes, scales, transposed_codes, transposed_scales, global_scale, residual_out;
  };

  Workload workload_;
  std::shared_ptr<pdlq_recipe> recipe_;
  std::vector<pdlq_tensor> shapes_;
  std::vector<Offsets> offsets_;
};

}  // namespace pdlq::bench
