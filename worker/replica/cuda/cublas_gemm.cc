#include <fmt/format.h>

#include <numeric>

#include "worker/replica/cuda/kernels.h"

namespace shakedown {
namespace {

using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

constexpr std::uint64_t kCublasWorkspaceLimit = 32 << 20;

cudaDataType cuda_type(DType type) {
  switch (type) {
    case DType::f64: return CUDA_R_64F;
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::f8: return CUDA_R_8F_E4M3;
    case DType::f8_e5m2: return CUDA_R_8F_E5M2;
    case DType::i8: return CUDA_R_8I;
    case DType::i32: return CUDA_R_32I;
    default: return CUDA_R_32F;
  }
}

// cuBLASLt is column-major, where the same memory reads as the transpose. So it computes
// C^T = B^T A^T, and its first operand is our B.
class CublasGemm : public Gemm {
 public:
  CublasGemm(Gpu& gpu, const GemmSpec& spec)
      : gpu_(gpu),
        spec_(spec),
        operation_(make_operation()),
        a_(make_layout(spec.m, spec.k, spec.a, spec.type)),
        b_(make_layout(spec.k, spec.n, spec.b, spec.type_of_b())),
        c_(make_layout(spec.m, spec.n, spec.c, result_type(spec.type))) {
    if (spec.fast_sums) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
    // In the wider types the epilogue would narrow the choice of kernels, and save little.
    if (spec.bias && size_of(spec.type) <= 2) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      adds_bias_ = choose() == CUBLAS_STATUS_SUCCESS;
      if (adds_bias_) return;
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT);
    }
    check(choose(), "cublasLtMatmulAlgoGetHeuristic");
  }

  bool set_bias(const void* row) override {
    if (adds_bias_) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, row);
    return adds_bias_;
  }

  void multiply(const void* a, const void* b, void* c, const GemmExtras& extras) override {
    if (extras.factor_of_a != nullptr) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, extras.factor_of_b);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, extras.factor_of_a);
    }
    const Factors factors(spec_.type);
    void* workspace = gpu_.workspace(static_cast<std::int64_t>(choice_.workspaceSize));
    CHECKED(cublasLtMatmul(gpu_.cublas(), operation_.get(), factors.one, b, b_.get(), a, a_.get(),
                           factors.zero, c, c_.get(), c, c_.get(), &choice_.algo, workspace,
                           choice_.workspaceSize, gpu_.stream()));
  }

  std::string algorithm() const override {
    std::string name = "cublas";
    for (const auto attribute :
         {CUBLASLT_ALGO_CONFIG_ID, CUBLASLT_ALGO_CONFIG_TILE_ID, CUBLASLT_ALGO_CONFIG_STAGES_ID,
          CUBLASLT_ALGO_CONFIG_SPLITK_NUM, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION}) {
      std::uint32_t value = 0;
      CHECKED(cublasLtMatmulAlgoConfigGetAttribute(&choice_.algo, attribute, &value, sizeof value,
                                                   nullptr));
      name += fmt::format(" {}", value);
    }
    return name;
  }

 private:
  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    CHECKED(cublasLtMatmulDescSetAttribute(operation_.get(), attribute, &value, sizeof value));
  }

  cublasStatus_t choose() {
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        gpu_.cublas(), operation_.get(), b_.get(), a_.get(), c_.get(), c_.get(),
        make_preference().get(), 1, &choice_, &found);
    return status == CUBLAS_STATUS_SUCCESS && found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status;
  }

  Operation make_operation() const {
    const bool fp64 = spec_.type == DType::f64;
    const bool int8 = spec_.type == DType::i8;
    const cublasComputeType_t compute = fp64         ? CUBLAS_COMPUTE_64F
                                        : int8       ? CUBLAS_COMPUTE_32I
                                        : spec_.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                     : CUBLAS_COMPUTE_32F;
    auto operation = CREATED(Operation, cublasLtMatmulDescCreate, compute,
                             fp64   ? CUDA_R_64F
                             : int8 ? CUDA_R_32I
                                    : CUDA_R_32F);
    const auto transpose = [&](cublasLtMatmulDescAttributes_t attribute, bool transposed) {
      const cublasOperation_t value = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      CHECKED(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof value));
    };
    transpose(CUBLASLT_MATMUL_DESC_TRANSA, spec_.b.transposed);
    transpose(CUBLASLT_MATMUL_DESC_TRANSB, spec_.a.transposed);
    return operation;
  }

  static MatrixLayout make_layout(Index rows, Index columns, const GemmSpec::Matrix& matrix,
                                  DType type) {
    if (!matrix.transposed) std::swap(rows, columns);
    return CREATED(MatrixLayout, cublasLtMatrixLayoutCreate, cuda_type(type), rows, columns,
                   matrix.stride);
  }

  Preference make_preference() const {
    auto preference = CREATED(Preference, cublasLtMatmulPreferenceCreate);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      CHECKED(
          cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value));
    };
    const auto alignment = [&](const GemmSpec::Matrix& matrix) {
      return static_cast<std::uint32_t>(
          std::gcd(matrix.alignment, matrix.stride * size_of(spec_.type)));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kCublasWorkspaceLimit);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           static_cast<std::uint32_t>(spec_.unsplit ? CUBLASLT_REDUCTION_SCHEME_NONE
                                                    : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(spec_.b));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(spec_.a));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(spec_.c));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(spec_.c));
    return preference;
  }

  Gpu& gpu_;
  GemmSpec spec_;
  Operation operation_;
  MatrixLayout a_;
  MatrixLayout b_;
  MatrixLayout c_;
  cublasLtMatmulHeuristicResult_t choice_{};
  bool adds_bias_ = false;
};

}  // namespace

std::unique_ptr<Gemm> plan_cublas_gemm(Gpu& gpu, const GemmSpec& spec) {
  return std::make_unique<CublasGemm>(gpu, spec);
}

}  // namespace shakedown
