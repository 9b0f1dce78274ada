#include <fmt/format.h>

#include <Eigen/Core>

#include "worker/replica/cpu/cpu_engine.h"
#include "worker/replica/ops/host_types.h"

namespace shakedown {
namespace {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <class T>
using ConstMap = Eigen::Map<const Matrix<T>, Eigen::Unaligned, Eigen::OuterStride<>>;
template <class T>
using Map = Eigen::Map<Matrix<T>, Eigen::Unaligned, Eigen::OuterStride<>>;

// As it lies in memory: [columns, rows] if it is transposed.
template <class T>
ConstMap<T> stored(const void* data, Index rows, Index columns, const GemmSpec::Matrix& layout) {
  if (layout.transposed) std::swap(rows, columns);
  return {static_cast<const T*>(data), rows, columns, Eigen::OuterStride<>(layout.stride)};
}

template <class T>
ConstMap<T> borrow(const Matrix<T>& matrix) {
  return {matrix.data(), matrix.rows(), matrix.cols(), Eigen::OuterStride<>(matrix.cols())};
}

// No layer transposes both operands.
template <class T>
void multiply(const GemmSpec& spec, const ConstMap<T>& a, const ConstMap<T>& b, Map<T> c) {
  if (spec.a.transposed) {
    c.noalias() = a.transpose() * b;
  } else if (spec.b.transposed) {
    c.noalias() = a * b.transpose();
  } else {
    c.noalias() = a * b;
  }
}

template <class T>
class EigenGemm : public Gemm {
 public:
  explicit EigenGemm(const GemmSpec& spec) : spec_(spec) {}

  void run(const void* a, const void* b, void* c) override {
    const ConstMap<T> left = stored<T>(a, spec_.m, spec_.k, spec_.a);
    const ConstMap<T> right = stored<T>(b, spec_.k, spec_.n, spec_.b);
    Map<T> result(static_cast<T*>(c), spec_.m, spec_.n, Eigen::OuterStride<>(spec_.c.stride));
    if constexpr (std::is_same_v<T, Wide<T>>) {
      multiply<T>(spec_, left, right, result);
    } else {  // As tensor cores do it: 16-bit operands, fp32 sums, one rounding.
      const Matrix<float> wide_left = left.template cast<float>();
      const Matrix<float> wide_right = right.template cast<float>();
      Matrix<float> wide(spec_.m, spec_.n);
      multiply<float>(spec_, borrow(wide_left), borrow(wide_right),
                      {wide.data(), spec_.m, spec_.n, Eigen::OuterStride<>(spec_.n)});
      result = wide.cast<T>();
    }
  }

 private:
  GemmSpec spec_;
};

// A B' for any type, in fp64 and term by term. Eigen's own product sums its last rows in another
// order.
class UnsplitGemm : public Gemm {
 public:
  explicit UnsplitGemm(const GemmSpec& spec) : spec_(spec) {}

  void run(const void* a, const void* b, void* c) override {
    const Matrix<double> left = widened(a, spec_.m);
    const Matrix<double> right = widened(b, spec_.n).transpose();
    Matrix<double> sums = Matrix<double>::Zero(spec_.m, spec_.n);
    for (Index row = 0; row < spec_.m; ++row) {
      for (Index k = 0; k < spec_.k; ++k) sums.row(row) += left(row, k) * right.row(k);
    }
    const auto narrow = [&]<class T>() {
      for (Index i = 0; i < sums.size(); ++i) static_cast<T*>(c)[i] = static_cast<T>(sums(i));
    };
    const DType type = result_type(spec_.type);
    type == DType::i32 ? narrow.operator()<std::int32_t>() : with_type<HostTypes>(type, narrow);
  }

 private:
  Matrix<double> widened(const void* data, Index rows) const {
    Matrix<double> matrix(rows, spec_.k);
    for (Index i = 0; i < matrix.size(); ++i)
      matrix(i) = decode(spec_.type, element_bits(data, spec_.type, i));
    return matrix;
  }

  GemmSpec spec_;
};

}  // namespace

std::unique_ptr<Gemm> plan_eigen_gemm(const GemmSpec& spec) {
  if (spec.unsplit) return std::make_unique<UnsplitGemm>(spec);
  // Eigen blocks its sums by the cache sizes, which differ between the cores of some processors.
  Eigen::setCpuCacheSizes(32 << 10, 512 << 10, 4 << 20);
  return with_type<HostTypes>(spec.type, [&]<class T>() -> std::unique_ptr<Gemm> {
    return std::make_unique<EigenGemm<T>>(spec);
  });
}

std::string eigen_version() {
  return fmt::format("{}.{}.{}", EIGEN_WORLD_VERSION, EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION);
}

}  // namespace shakedown
