// Quantizes a matrix to MXFP8 through the C++ wrapper, decodes it, and prints the largest error.
#include <pdlquant/pdlquant.hpp>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <vector>

int main() try {
  constexpr std::int64_t rows = 16;
  constexpr std::int64_t cols = 256;
  std::vector<float> x(rows * cols);
  std::ranges::generate(x, [angle = 0.0F]() mutable { return std::sin(angle += 0.1F); });

  const pdlquant::Context cpu;
  const pdlquant::Recipe mxfp8({.format = PDLQ_FORMAT_MXFP8});

  pdlq_tensor tensor{
      .recipe = mxfp8.get(), .input = x.data(), .input_type = PDLQ_TYPE_FP32, .rows = rows, .cols = cols};
  const pdlq_sizes sizes = pdlquant::output_sizes(tensor);
  std::vector<std::byte> codes(static_cast<std::size_t>(sizes.codes_bytes));
  std::vector<std::byte> scales(static_cast<std::size_t>(sizes.scales_bytes));
  tensor.codes = codes.data();
  tensor.scales = scales.data();
  cpu.quantize({&tensor, 1});

  std::vector<float> y(x.size());
  const pdlq_quantized quantized{.recipe = mxfp8.get(),
                                 .output = y.data(),
                                 .output_type = PDLQ_TYPE_FP32,
                                 .rows = rows,
                                 .cols = cols,
                                 .codes = codes.data(),
                                 .scales = scales.data()};
  cpu.dequantize({&quantized, 1});

  float error = 0;
  for (std::size_t i = 0; i < x.size(); ++i) error = std::max(error, std::abs(x[i] - y[i]));
  std::cout << codes.size() << " codes, " << scales.size() << " scales, largest error " << error << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
