// A block takes its tile through shared memory, 32 terms at a time. From Ampere on, the tensor
// cores multiply 16-bit types.
#if __CUDA_ARCH__ >= 800
#include <mma.h>
#endif

#include "worker/replica/cuda/grouped/grouped.h"
#include "worker/replica/cuda/grouped/tiles.cuh"
#include "worker/replica/cuda/launch.cuh"

namespace shakedown {
namespace {

constexpr int kSide = 64;
constexpr int kTerms = 32;
constexpr int kPadding = 8;  // It spreads a column over the banks.

struct Types {
  using Half = __half;
  using BFloat16 = __nv_bfloat16;
};

// A part of A or B in shared memory, as it is stored.
template <class T, bool kDown>
struct Panel {
  static constexpr int kRows = kDown ? kTerms : kSide;
  static constexpr int kColumns = kDown ? kSide : kTerms;
  static constexpr int kStride = kColumns + kPadding;

  // What lies outside the matrix is zero.
  __device__ void fill(const T* matrix, const GemmSpec::Matrix& layout, RowRange range, int outer,
                       int term) {
    constexpr int W = kFullLanes<T>;
    const bool aligned = layout.stride % W == 0 && layout.alignment % 16 == 0;
    for (int i = static_cast<int>(threadIdx.x) * W; i < kRows * kColumns; i += kThreads * W) {
      const int row = (kDown ? term : outer) + i / kColumns;
      const int column = (kDown ? outer : term) + i % kColumns;
      const Index left = row < range.count ? layout.stride - column : 0;
      const T* from = matrix + (range.first + row) * layout.stride + column;
      T* to = &values[i / kColumns * kStride + i % kColumns];
      if (aligned && left > 0) {
        *reinterpret_cast<Packed<T, W>*>(to) = fetch_packed<W>(from);
      } else {
        for (int k = 0; k < W; ++k) to[k] = k < left ? from[k] : static_cast<T>(0.0F);
      }
    }
  }

  __device__ const T& at(int outer, int term) const {
    return values[kDown ? term * kStride + outer : outer * kStride + term];
  }

  alignas(32) std::array<T, kRows * kStride> values;
};

// Each thread has 4 x 4 sums, 16 apart.
template <class T>
struct PlainSums {
  template <class A, class B>
  __device__ void add(const A& a, const B& b) {
    for (int term = 0; term < kTerms; ++term) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        sums[i] +=
            static_cast<Wide<T>>(a.at(row(i), term)) * static_cast<Wide<T>>(b.at(column(i), term));
      }
    }
  }
  template <class Emit>
  __device__ void finish(Emit emit) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) emit(row(i), column(i), sums[i]);
  }

  static __device__ int row(int i) { return static_cast<int>(threadIdx.x) / 16 + i / 4 * 16; }
  static __device__ int column(int i) { return static_cast<int>(threadIdx.x) % 16 + i % 4 * 16; }

  Lanes<T, 16> sums{};
};

#if __CUDA_ARCH__ >= 800
// Each warp has 16 x 32 sums.
template <class T>
struct TensorSums {
  template <class Use, class Element, class Layout = void>
  using Fragment = nvcuda::wmma::fragment<Use, 16, 16, 16, Element, Layout>;
  template <bool kByColumns>
  using Order = std::conditional_t<kByColumns, nvcuda::wmma::col_major, nvcuda::wmma::row_major>;

  __device__ TensorSums() {
    for (auto& square : sums) nvcuda::wmma::fill_fragment(square, 0.0F);
  }
  template <bool kDownA, bool kDownB>
  __device__ void add(const Panel<T, kDownA>& a, const Panel<T, kDownB>& b) {
    for (int term = 0; term < kTerms; term += 16) {
      Fragment<nvcuda::wmma::matrix_a, T, Order<kDownA>> left;
      nvcuda::wmma::load_matrix_sync(left, &a.at(row(), term), a.kStride);
      for (int i = 0; i < 2; ++i) {
        Fragment<nvcuda::wmma::matrix_b, T, Order<!kDownB>> right;
        nvcuda::wmma::load_matrix_sync(right, &b.at(column(i), term), b.kStride);
        nvcuda::wmma::mma_sync(sums[i], left, right, sums[i]);
      }
    }
  }
  template <class Emit>
  __device__ void finish(Emit emit) const {
    __shared__ __align__(32) float all[kSide * kSide];
    for (int i = 0; i < 2; ++i)
      nvcuda::wmma::store_matrix_sync(all + row() * kSide + column(i), sums[i], kSide,
                                      nvcuda::wmma::mem_row_major);
    __syncthreads();
    for (int i = threadIdx.x; i < kSide * kSide; i += kThreads) emit(i / kSide, i % kSide, all[i]);
    __syncthreads();
  }

  static __device__ int row() { return threadIdx.x / kWarp / 2 * 16; }
  static __device__ int column(int i) { return threadIdx.x / kWarp % 2 * 32 + i * 16; }

  Fragment<nvcuda::wmma::accumulator, float> sums[2];
};

template <class T>
using TileSums = std::conditional_t<sizeof(T) == 2, TensorSums<T>, PlainSums<T>>;
#else
template <class T>
using TileSums = PlainSums<T>;
#endif

template <class T, bool kDownA, bool kDownB>
__global__ void __launch_bounds__(kThreads)
    portable_product_kernel(GemmSpec spec, Groups groups, GroupedCall call) {
  await_earlier_kernels();
  // NOLINTBEGIN(*-member-init): shared memory cannot have an initialiser.
  __shared__ Panel<T, kDownA> a;
  __shared__ Panel<T, kDownB> b;
  // NOLINTEND(*-member-init)
  const auto multiply = [&](const Tile& tile) {
    TileSums<T> sums;
    for (int term = 0; term < tile.terms; term += kTerms) {
      a.fill(static_cast<const T*>(call.a), spec.a, tile.a, tile.row, term);
      b.fill(static_cast<const T*>(call.b), spec.b, tile.b, tile.column, term);
      __syncthreads();
      sums.add(a, b);
      __syncthreads();
    }
    T* corner = static_cast<T*>(call.c) + (tile.c.first + tile.row) * spec.c.stride + tile.column;
    sums.finish([&](int row, int column, Wide<T> sum) {
      if (tile.row + row < tile.c.count && tile.column + column < groups.n)
        corner[row * spec.c.stride + column] = static_cast<T>(sum);
    });
  };
  for_each_tile<kSide>(groups, kDownA, kDownB, static_cast<int>(blockIdx.x),
                       static_cast<int>(gridDim.x), multiply);
}

template <class T, bool kDownA, bool kDownB>
void launch_blocks(const GemmSpec& spec, const GroupedCall& call) {
  constexpr auto kKernel = portable_product_kernel<T, kDownA, kDownB>;
  launch<kKernel>(facts_of<kKernel>().resident * call.multiprocessors, kThreads, call.stream, spec,
                  Groups(spec, call.starts), call);
}

}  // namespace

void launch_portable_kernel(const GemmSpec& spec, const GroupedCall& call) {
  with_type<Types>(spec.type, [&]<class T>() {
    if (spec.a.transposed) return launch_blocks<T, true, true>(spec, call);
    spec.b.transposed ? launch_blocks<T, false, false>(spec, call)
                      : launch_blocks<T, false, true>(spec, call);
  });
}

}  // namespace shakedown
