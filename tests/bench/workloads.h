// What the benchmark times.
#pragma once

#include <pdlquant/pdlquant.h>

#include <cstdint>
#include <string>
#include <vector>

namespace pdlq::bench {

struct Shape {
  int64_t rows;
  int64_t cols;
};

struct Workload {
  std::string id;
  std::string name;
  double target_us = 0;  // 0: none
  double chain_target_us = 0;
  std::vector<Shape> shapes;
  pdlq_recipe_options recipe = {};
  int32_t type = PDLQ_TYPE_BF16;
  uint32_t flags = 0;
  int64_t row_gap = 0;  // elements between input rows
  int64_t shift = 0;    // elements by which the input and the codes start past alignment
  std::vector<int32_t> counts;
  bool given_scale = false;
  bool residual = false;
  bool dequantizes = false;
  int layers = 0;  // if set, one plan holds the shapes this many times, with the same inputs

  std::string base;  // for a variation, the workload whose bytes per second it should keep...
  double share = 0;  // ...this much of
};

std::vector<Workload> main_workloads();

// Other types, presets, layouts, strides, widths and sizes.
std::vector<Workload> variations();

}  // namespace pdlq::bench
