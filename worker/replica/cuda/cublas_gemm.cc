#include "worker/replica/cuda/cublas_gemm.h"

#include <fmt/format.h>

#include <numeric>

namespace shakedown {
namespace {

using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

constexpr std::uint64_t kWorkspaceLimit = 32 << 20;

cudaDataType cuda_type(DType type) {
  switch (type) {
    case DType::f64: return CUDA_R_64F;
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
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
        a_(make_layout(spec.m, spec.k, spec.a)),
        b_(make_layout(spec.k, spec.n, spec.b)),
        c_(make_layout(spec.m, spec.n, spec.c)) {
    int found = 0;
    CHECKED(cublasLtMatmulAlgoGetHeuristic(gpu.cublas(), operation_.get(), b_.get(), a_.get(),
                                           c_.get(), c_.get(), make_preference().get(), 1, &choice_,
                                           &found));
    if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED, "cublasLtMatmulAlgoGetHeuristic");
  }

  void run(const void* a, const void* b, void* c) override {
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
  Operation make_operation() const {
    const bool fp64 = spec_.type == DType::f64;
    const cublasComputeType_t compute = fp64         ? CUBLAS_COMPUTE_64F
                                        : spec_.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                     : CUBLAS_COMPUTE_32F;
    auto operation =
        CREATED(Operation, cublasLtMatmulDescCreate, compute, fp64 ? CUDA_R_64F : CUDA_R_32F);
    const auto transpose = [&](cublasLtMatmulDescAttributes_t attribute, bool transposed) {
      const cublasOperation_t value = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      CHECKED(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof value));
    };
    transpose(CUBLASLT_MATMUL_DESC_TRANSA, spec_.b.transposed);
    transpose(CUBLASLT_MATMUL_DESC_TRANSB, spec_.a.transposed);
    return operation;
  }

  Layout make_layout(Index rows, Index columns, const GemmSpec::Matrix& matrix) const {
    if (!matrix.transposed) std::swap(rows, columns);
    return CREATED(Layout, cublasLtMatrixLayoutCreate, cuda_type(spec_.type), rows, columns,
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
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceLimit);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(spec_.b));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(spec_.a));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(spec_.c));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(spec_.c));
    return preference;
  }

  Gpu& gpu_;
  GemmSpec spec_;
  Operation operation_;
  Layout a_;
  Layout b_;
  Layout c_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

std::unique_ptr<Gemm> plan_cublas_gemm(Gpu& gpu, const GemmSpec& spec) {
  return std::make_unique<CublasGemm>(gpu, spec);
}

}  // namespace shakedown
