// Matrix products, as an executor's plan_gemm takes and gives them.
#pragma once

#include <algorithm>
#include <string>

#include "worker/replica/ops/executor.h"

namespace shakedown {

// Row-major C[m, n] = A[m, k] B[k, n], where A and B may be stored transposed.
struct GemmSpec {
  struct Matrix {
    Index stride = 0;     // Elements from one stored row to the next.
    Index alignment = 0;  // Of the pointer, in bytes.
    bool transposed = false;
  };

  Index m = 0;
  Index n = 0;
  Index k = 0;
  Matrix a;
  Matrix b;
  Matrix c;
  DType type = DType::f32;  // Of A. B has it too, but is in E4M3 beside any 8-bit float.
  bool tf32 = false;
  bool bias = false;       // Add a row, aligned to 16 bytes, if the library can.
  bool unsplit = false;    // Every element is summed in the same order, wherever it lies.
  bool fast_sums = false;  // In fp8, the tensor cores may keep the sums in their own precision.
  // If not 0, the stored rows of A fall into so many groups, with a product for each. B then holds
  // a matrix for each group. If A is transposed, C does, and B's rows fall into groups like A's.
  Index groups = 0;

  DType type_of_b() const { return type == DType::f8_e5m2 ? DType::f8 : type; }
};

// Some neighbouring rows of a matrix.
struct RowRange {
  int first = 0;
  int count = 0;
};

// Corrupt starts must show in the digests, and not as an illegal access.
SHAKEDOWN_KERNEL RowRange rows_of_group(const std::int32_t* starts, int group, int rows) {
  const int first = std::min(std::max(starts[group], 0), rows);
  return {first, std::min(std::max(starts[group + 1], first), rows) - first};
}

// What the products read beside A and B, in device memory.
struct GemmExtras {
  // In fp8, A and B can each stand for themselves times a factor, which is aligned to 16 bytes.
  const float* factor_of_a = nullptr;
  const float* factor_of_b = nullptr;
  const std::int32_t* starts = nullptr;  // The first row of each group, and then the end.
};

class Gemm {
 public:
  virtual ~Gemm() = default;
  void run(const void* a, const void* b, void* c, const GemmExtras& extras = {}) {
    multiply(a, b, c, extras);
  }
  // For the runs that follow. Returns whether they will add it.
  virtual bool set_bias(const void* /*row*/) { return false; }
  virtual std::string algorithm() const { return {}; }

 private:
  virtual void multiply(const void* a, const void* b, void* c, const GemmExtras& extras) = 0;
};

}  // namespace shakedown
