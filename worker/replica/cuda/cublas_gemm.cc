#include <fmt/format.h>

#include <numeric>

#include "base/clock.h"
#include "worker/replica/cuda/kernels.h"

namespace shakedown {
namespace {

using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

constexpr std::uint64_t kCublasWorkspaceLimit = 32 << 20;

// The heuristics choose by cycles, but at its power limit a GPU is fastest with the kernel that
// needs the least energy. That shows only once the clock has settled.
constexpr int kCandidates = 3;
constexpr double kLeastTimedFlop = 1e11;
constexpr std::size_t kMostTimedProducts = 16;
constexpr double kTimedSeconds = 0.1;
constexpr int kMostTimedCalls = 24;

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

// It waits for the GPU.
std::uint64_t digest_on_gpu(Gpu& gpu, const void* data, Index bytes) {
  auto* words = static_cast<std::uint64_t*>(gpu.workspace(16));
  CHECKED(cudaMemsetAsync(words, 0, 8, gpu.stream()));
  const ProbeTask task{data, bytes, Probe::Kind::digest, words};
  launch_probes({&task, 1}, {words + 1}, gpu.stream());
  std::uint64_t digest = 0;
  CHECKED(cudaMemcpyAsync(&digest, words, 8, cudaMemcpyDeviceToHost, gpu.stream()));
  CHECKED(cudaStreamSynchronize(gpu.stream()));
  return digest;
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
        c_(make_layout(spec.m, spec.n, spec.c, result_type(spec.type))),
        name_(name_if_large()) {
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
    AlgorithmChoices& algorithms = gpu_.algorithms();
    const auto chosen = algorithms.chosen.find(name_);
    if (chosen != algorithms.chosen.end() && chosen->second < candidates_.size())
      return call(chosen->second, a, b, c);
    if (algorithms.timing && candidates_.size() > 1 && !algorithms.times.contains(name_) &&
        algorithms.times.size() < kMostTimedProducts)
      algorithms.times.emplace(name_, time_candidates(a, b, c));
    call(0, a, b, c);
  }

  // The others give the same bits.
  std::string algorithm() const override {
    std::string name = "cublas";
    for (const auto attribute :
         {CUBLASLT_ALGO_CONFIG_ID, CUBLASLT_ALGO_CONFIG_TILE_ID, CUBLASLT_ALGO_CONFIG_STAGES_ID,
          CUBLASLT_ALGO_CONFIG_SPLITK_NUM, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION}) {
      std::uint32_t value = 0;
      CHECKED(cublasLtMatmulAlgoConfigGetAttribute(&candidates_[0].algo, attribute, &value,
                                                   sizeof value, nullptr));
      name += fmt::format(" {}", value);
    }
    return name;
  }

 private:
  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    CHECKED(cublasLtMatmulDescSetAttribute(operation_.get(), attribute, &value, sizeof value));
  }

  std::string name_if_large() const {
    const auto& [m, n, k] = std::array{spec_.m, spec_.n, spec_.k};
    if (spec_.unsplit ||
        2 * static_cast<double>(m * n) * static_cast<double>(k) < kLeastTimedFlop ||
        spec_.c.stride != n)
      return "";
    std::string name = fmt::format("{}: {}x{}x{} {} {:d}{:d}{:d}", gpu_.kind(), m, n, k,
                                   name_of(spec_.type), spec_.tf32, spec_.bias, spec_.fast_sums);
    for (const GemmSpec::Matrix& matrix : {spec_.a, spec_.b, spec_.c})
      name += fmt::format(" {},{},{:d}", matrix.stride, matrix.alignment, matrix.transposed);
    return name;
  }

  cublasStatus_t choose() {
    int found = 0;
    candidates_.resize(name_.empty() ? 1 : kCandidates);
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        gpu_.cublas(), operation_.get(), b_.get(), a_.get(), c_.get(), c_.get(),
        make_preference().get(), static_cast<int>(candidates_.size()), candidates_.data(), &found);
    candidates_.resize(found);
    return status == CUBLAS_STATUS_SUCCESS && found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status;
  }

  void call(std::size_t candidate, const void* a, const void* b, void* c) {
    const cublasLtMatmulHeuristicResult_t& choice = candidates_[candidate];
    const Factors factors(spec_.type);
    void* workspace = gpu_.workspace(static_cast<std::int64_t>(choice.workspaceSize));
    CHECKED(cublasLtMatmul(gpu_.cublas(), operation_.get(), factors.one, b, b_.get(), a, a_.get(),
                           factors.zero, c, c_.get(), c, c_.get(), &choice.algo, workspace,
                           choice.workspaceSize, gpu_.stream()));
  }

  // See pb::AlgorithmTimes.
  std::vector<double> time_candidates(const void* a, const void* b, void* c) {
    const auto time = [&](std::size_t candidate, int calls) {
      CHECKED(cudaStreamSynchronize(gpu_.stream()));
      const auto began = Clock::now();
      for (int done = 0; done < calls; ++done) call(candidate, a, b, c);
      CHECKED(cudaStreamSynchronize(gpu_.stream()));
      return std::chrono::duration<double>(Clock::now() - began).count() / calls;
    };
    const Index bytes = spec_.m * spec_.n * size_of(result_type(spec_.type));
    std::vector<std::uint64_t> digests;
    for (std::size_t candidate = 0; candidate < candidates_.size(); ++candidate) {
      CHECKED(cudaMemsetAsync(c, 0xff, bytes, gpu_.stream()));
      call(candidate, a, b, c);
      digests.push_back(digest_on_gpu(gpu_, c, bytes));
    }
    const int calls = std::clamp(static_cast<int>(kTimedSeconds / time(0, 1)), 1, kMostTimedCalls);
    // The first product also finds the GPU cool.
    time(0, gpu_.algorithms().times.empty() ? 4 * calls : calls / 2 + 1);
    std::vector<double> seconds;
    seconds.reserve(digests.size());
    for (const std::uint64_t digest : digests)
      seconds.push_back(digest == digests[0] ? time(seconds.size(), calls) : 0);
    return seconds;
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
  std::string name_;  // Empty unless it is worth timing.
  std::vector<cublasLtMatmulHeuristicResult_t> candidates_;
  bool adds_bias_ = false;
};

}  // namespace

std::unique_ptr<Gemm> plan_cublas_gemm(Gpu& gpu, const GemmSpec& spec) {
  return std::make_unique<CublasGemm>(gpu, spec);
}

}  // namespace shakedown
