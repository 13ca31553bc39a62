// Feeds pdlquant's FP8 outputs, untouched, to cuBLASLt with each kind of scale that Hopper takes, and checks
// the product against the float32 product of the dequantized operands.
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <pdlquant/pdlquant.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

namespace {

// Y[tokens, features] = X[tokens, K] * transpose(W[features, K]). K is five blocks, so scales need padding.
constexpr int kTokens = 144;
constexpr int kFeatures = 384;
constexpr int kK = 640;
constexpr int kSkipped = 77;

void check(pdlq_status status) {
  if (status != PDLQ_OK) throw std::runtime_error(pdlq_last_error());
}
void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}
void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasLtGetStatusString(status));
}

// Calls a `create` function, and returns its handle with an owner that calls `destroy`.
template <class Handle, class Status, class Create>
std::shared_ptr<Handle> own(Status (*destroy)(Handle*), Create create) {
  Handle* handle = nullptr;
  check(create(&handle));
  return {handle, destroy};
}

std::shared_ptr<void> device_memory(std::size_t bytes) {
  return own(cudaFree, [=](void** memory) { return cudaMalloc(memory, bytes); });
}

std::vector<float> download(const void* floats, std::size_t count) {
  std::vector<float> values(count);
  check(cudaMemcpy(values.data(), floats, count * sizeof(float), cudaMemcpyDeviceToHost));
  return values;
}

// A recipe, and cuBLASLt's name for the scales that it writes.
struct Scaling {
  pdlq_recipe_options recipe;
  cublasLtMatmulMatrixScale_t mode;
};

struct Operand {
  std::shared_ptr<void> codes;
  std::shared_ptr<void> scales;
  std::vector<float> dequantized;
};

// Random values whose magnitude differs from block to block, so that a misplaced scale shows.
Operand quantize_random(const pdlq_context* gpu, const Scaling& scaling, int rows) {
  std::mt19937 random(rows);
  std::normal_distribution<float> normal;
  std::vector<float> values;
  for (int row = 0; row < rows; ++row) {
    for (int k = 0; k < kK; ++k)
      values.push_back(std::ldexp(normal(random), (row % 3) + ((row / 128 + k / 128) % 4)));
  }
  const auto floats = device_memory(values.size() * sizeof(float));
  check(cudaMemcpy(floats.get(), values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice));

  const auto recipe = own(pdlq_recipe_destroy, [&](pdlq_recipe** handle) {
    return pdlq_recipe_create(&scaling.recipe, sizeof scaling.recipe, handle);
  });
  pdlq_tensor tensor = {
      .recipe = recipe.get(), .input = floats.get(), .input_type = PDLQ_TYPE_FP32, .rows = rows, .cols = kK};
  pdlq_sizes sizes = {};
  pdlq_call_options options = {};
  check(pdlq_output_sizes(&tensor, sizeof tensor, &sizes, sizeof sizes));
  check(pdlq_workspace_size(gpu, &tensor, 1, sizeof tensor, &options.workspace_bytes));
  Operand operand = {device_memory(sizes.codes_bytes), device_memory(sizes.scales_bytes)};
  const auto workspace = device_memory(options.workspace_bytes);
  tensor.codes = operand.codes.get();
  tensor.scales = operand.scales.get();
  options.workspace = workspace.get();
  check(pdlq_quantize_group(gpu, &tensor, 1, sizeof tensor, &options, sizeof options));

  const pdlq_quantized quantized = {.recipe = recipe.get(),
                                    .output = floats.get(),
                                    .output_type = PDLQ_TYPE_FP32,
                                    .rows = rows,
                                    .cols = kK,
                                    .codes = tensor.codes,
                                    .scales = tensor.scales};
  check(pdlq_dequantize_group(gpu, &quantized, 1, sizeof quantized, nullptr, 0));
  operand.dequantized = download(floats.get(), values.size());
  return operand;
}

// cuBLASLt is column-major, so it computes transpose(Y) with W as its transposed A and X as its B.
std::vector<float> multiply(const Operand& x, const Scaling& x_scaling, const Operand& w,
                            const Scaling& w_scaling) {
  const auto lt = own(cublasLtDestroy, cublasLtCreate);
  const auto matmul = own(cublasLtMatmulDescDestroy, [](cublasLtMatmulDesc_t* handle) {
    return cublasLtMatmulDescCreate(handle, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  });
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check(cublasLtMatmulDescSetAttribute(matmul.get(), attribute, static_cast<const void*>(&value),
                                         sizeof value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, w_scaling.mode);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, w.scales.get());
  set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, x_scaling.mode);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, x.scales.get());

  const auto layout = [](cudaDataType type, int rows, int cols) {
    return own(cublasLtMatrixLayoutDestroy, [=](cublasLtMatrixLayout_t* handle) {
      return cublasLtMatrixLayoutCreate(handle, type, rows, cols, rows);
    });
  };
  const auto a = layout(CUDA_R_8F_E4M3, kK, kFeatures);
  const auto b = layout(CUDA_R_8F_E4M3, kK, kTokens);
  const auto d = layout(CUDA_R_32F, kFeatures, kTokens);

  constexpr std::size_t kWorkspaceBytes = 32 << 20;
  const auto workspace = device_memory(kWorkspaceBytes);
  const auto y = device_memory(sizeof(float) * kTokens * kFeatures);
  const float one = 1;
  const float zero = 0;
  check(cublasLtMatmul(lt.get(), matmul.get(), &one, w.codes.get(), a.get(), x.codes.get(), b.get(), &zero,
                       y.get(), d.get(), y.get(), d.get(), nullptr, workspace.get(), kWorkspaceBytes,
                       nullptr));
  return download(y.get(), std::size_t{kTokens} * kFeatures);
}

bool product_matches(const pdlq_context* gpu, const char* name, const Scaling& x_scaling,
                     const Scaling& w_scaling) {
  const Operand x = quantize_random(gpu, x_scaling, kTokens);
  const Operand w = quantize_random(gpu, w_scaling, kFeatures);
  const std::vector<float> y = multiply(x, x_scaling, w, w_scaling);

  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < y.size(); ++i) {
    const float* row = &x.dequantized[i / kFeatures * kK];
    const double expected = std::inner_product(row, row + kK, &w.dequantized[i % kFeatures * kK], 0.0F);
    error += (y[i] - expected) * (y[i] - expected);
    size += expected * expected;
  }
  const double relative = std::sqrt(error / size);
  std::printf("%-17s relative error %.1e\n", name, relative);
  return relative < 1e-3;  // FP8 tensor cores add with fewer bits than float32 has.
}

}  // namespace

int main() try {
  int major = 0;
  if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) != cudaSuccess || major != 9) {
    std::puts("Skipped: these kinds of scale need a Hopper GPU");
    return kSkipped;
  }
  const auto gpu = own(pdlq_context_destroy, [](pdlq_context** handle) {
    const pdlq_context_options options = {.device_kind = PDLQ_DEVICE_CUDA};
    return pdlq_context_create(&options, sizeof options, handle);
  });

  const Scaling scalar = {{.block = PDLQ_BLOCK_TENSOR}, CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F};
  const Scaling per_row = {{.block = PDLQ_BLOCK_ROW}, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F};
  const Scaling strips = {{.block = PDLQ_BLOCK_1X128, .layout = PDLQ_LAYOUT_COL_MAJOR_4},
                          CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F};
  const Scaling squares = {{.block = PDLQ_BLOCK_128X128, .layout = PDLQ_LAYOUT_ROW_MAJOR_4},
                           CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F};
  bool matches = product_matches(gpu.get(), "scalar", scalar, scalar);
  matches &= product_matches(gpu.get(), "per row", per_row, per_row);
  matches &= product_matches(gpu.get(), "1x128 by 128x128", strips, squares);
  return matches ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cublaslt_gemm: %s\n", error.what());
  return 1;
}
