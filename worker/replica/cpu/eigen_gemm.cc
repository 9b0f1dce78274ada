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
void multiply_maps(const GemmSpec& spec, const ConstMap<T>& a, const ConstMap<T>& b, Map<T> c) {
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

  void multiply(const void* a, const void* b, void* c, const GemmExtras& /*extras*/) override {
    const ConstMap<T> left = stored<T>(a, spec_.m, spec_.k, spec_.a);
    const ConstMap<T> right = stored<T>(b, spec_.k, spec_.n, spec_.b);
    Map<T> result(static_cast<T*>(c), spec_.m, spec_.n, Eigen::OuterStride<>(spec_.c.stride));
    if constexpr (std::is_same_v<T, Wide<T>>) {
      multiply_maps<T>(spec_, left, right, result);
    } else {  // As tensor cores do it: 16-bit operands, fp32 sums, one rounding.
      const Matrix<float> wide_left = left.template cast<float>();
      const Matrix<float> wide_right = right.template cast<float>();
      Matrix<float> wide(spec_.m, spec_.n);
      multiply_maps<float>(spec_, borrow(wide_left), borrow(wide_right),
                           {wide.data(), spec_.m, spec_.n, Eigen::OuterStride<>(spec_.n)});
      result = wide.cast<T>();
    }
  }

 private:
  GemmSpec spec_;
};

template <class T>
class GroupedEigenGemm : public Gemm {
 public:
  explicit GroupedEigenGemm(const GemmSpec& spec) : spec_(spec) {}

  void multiply(const void* a, const void* b, void* c, const GemmExtras& extras) override {
    const bool sums_rows = spec_.a.transposed;
    for (int group = 0; group < spec_.groups; ++group) {
      GemmSpec own = spec_;
      Index& rows = sums_rows ? own.k : own.m;
      const RowRange range = rows_of_group(extras.starts, group, static_cast<int>(rows));
      rows = range.count;
      const Index of_b = sums_rows ? range.first * own.b.stride : group * own.n * own.k;
      const Index of_c = sums_rows ? group * own.m * own.n : range.first * own.c.stride;
      EigenGemm<T>(own).run(static_cast<const T*>(a) + range.first * own.a.stride,
                            static_cast<const T*>(b) + of_b, static_cast<T*>(c) + of_c);
    }
  }

 private:
  GemmSpec spec_;
};

// A B' from 8-bit floats and their factors.
class ScaledEigenGemm : public Gemm {
 public:
  explicit ScaledEigenGemm(const GemmSpec& spec) : spec_(spec) {}

  void multiply(const void* a, const void* b, void* c, const GemmExtras& extras) override {
    const Matrix<float> left = decoded(a, spec_.m, spec_.a, spec_.type);
    const Matrix<float> right = decoded(b, spec_.n, spec_.b, spec_.type_of_b());
    Matrix<float> wide(spec_.m, spec_.n);
    multiply_maps<float>(spec_, borrow(left), borrow(right),
                         {wide.data(), spec_.m, spec_.n, Eigen::OuterStride<>(spec_.n)});
    auto* result = static_cast<HostTypes::BFloat16*>(c);
    const float factor = *extras.factor_of_a * *extras.factor_of_b;
    for (Index i = 0; i < wide.size(); ++i) result[i] = HostTypes::BFloat16(wide(i) * factor);
  }

 private:
  Matrix<float> decoded(const void* data, Index rows, const GemmSpec::Matrix& layout,
                        DType type) const {
    std::array<float, 256> values{};
    for (std::size_t bits = 0; bits < values.size(); ++bits)
      values[bits] = static_cast<float>(decode(type, bits));
    return ConstMap<std::uint8_t>(static_cast<const std::uint8_t*>(data), rows, spec_.k,
                                  Eigen::OuterStride<>(layout.stride))
        .unaryExpr([&](std::uint8_t bits) { return values[bits]; });
  }

  GemmSpec spec_;
};

// A B' for any type, in fp64 and term by term. Eigen's own product sums its last rows in another
// order.
class UnsplitGemm : public Gemm {
 public:
  explicit UnsplitGemm(const GemmSpec& spec) : spec_(spec) {}

  void multiply(const void* a, const void* b, void* c, const GemmExtras& /*extras*/) override {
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
  if (is_fp8(spec.type)) return std::make_unique<ScaledEigenGemm>(spec);
  return with_type<HostTypes>(spec.type, [&]<class T>() -> std::unique_ptr<Gemm> {
    if (spec.groups > 0) return std::make_unique<GroupedEigenGemm<T>>(spec);
    return std::make_unique<EigenGemm<T>>(spec);
  });
}

std::string eigen_version() {
  return fmt::format("{}.{}.{}", EIGEN_WORLD_VERSION, EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION);
}

}  // namespace shakedown
