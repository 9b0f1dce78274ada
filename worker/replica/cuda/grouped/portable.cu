// A block takes its tile through shared memory, 32 terms at a time, and fetches the next terms
// while it multiplies. From Ampere on, the tensor cores multiply 16-bit types.
#include "worker/replica/cuda/grouped/grouped.h"
#include "worker/replica/cuda/grouped/tiles.cuh"
#include "worker/replica/cuda/launch.cuh"

namespace shakedown {
namespace {

constexpr int kTerms = 32;
constexpr int kPadding = 8;  // It spreads a column over the banks.

struct Types {
  using Half = __half;
  using BFloat16 = __nv_bfloat16;
};

// Whether each piece of 16 bytes lies whole inside a row, or whole outside.
template <class T>
__device__ bool has_whole_pieces(const GemmSpec::Matrix& layout) {
  return layout.stride % kFullLanes<T> == 0 && layout.alignment % 16 == 0;
}

// A part of A or B in shared memory, as it is stored.
template <class T, int kSide, bool kDown>
struct Panel {
  static constexpr int kRows = kDown ? kTerms : kSide;
  static constexpr int kColumns = kDown ? kSide : kTerms;
  static constexpr int kStride = kColumns + kPadding;

  __device__ const T& at(int outer, int term) const {
    return values[kDown ? term * kStride + outer : outer * kStride + term];
  }

  alignas(32) std::array<T, kRows * kStride> values;
};

// A thread's share of the work of filling a panel. What lies outside the matrix is zero.
template <class T, int kSide, bool kDown>
class PanelFiller {
 public:
  using Target = Panel<T, kSide, kDown>;

  __device__ PanelFiller(const void* matrix, const GemmSpec::Matrix& layout, RowRange range,
                         int outer)
      : matrix_(static_cast<const T*>(matrix)), layout_(layout), range_(range), outer_(outer) {}

  // Only whole pieces are fetched ahead.
  __device__ void fetch(int term) {
    if (!has_whole_pieces<T>(layout_)) return;
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const T* from = source_of(place_of(piece), term);
      pieces_[piece] = from == nullptr ? Packed<T, W>{} : fetch_packed<W>(from);
    }
  }

  __device__ void fill(Target& panel, int term) const {
    const auto target = [&](int place) {
      return &panel.values[place / Target::kColumns * Target::kStride + place % Target::kColumns];
    };
    if (has_whole_pieces<T>(layout_)) {
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece)
        *reinterpret_cast<Packed<T, W>*>(target(place_of(piece))) = pieces_[piece];
      return;
    }
#pragma unroll 1
    for (int place = static_cast<int>(threadIdx.x); place < kSide * kTerms; place += kThreads) {
      const T* from = source_of(place, term);
      *target(place) = from == nullptr ? static_cast<T>(0.0F) : *from;
    }
  }

 private:
  static constexpr int W = kFullLanes<T>;
  static constexpr int kPieces = kSide * kTerms / (kThreads * W);

  static __device__ int place_of(int piece) {
    return (piece * kThreads + static_cast<int>(threadIdx.x)) * W;
  }

  __device__ const T* source_of(int place, int term) const {
    const int row = (kDown ? term : outer_) + place / Target::kColumns;
    const int column = (kDown ? outer_ : term) + place % Target::kColumns;
    if (row >= range_.count || column >= layout_.stride) return nullptr;
    return matrix_ + (range_.first + row) * layout_.stride + column;
  }

  const T* matrix_;
  const GemmSpec::Matrix& layout_;
  RowRange range_;
  int outer_;
  std::array<Packed<T, W>, kPieces> pieces_{};
};

// A tile of C. What lies outside the matrix is dropped.
template <class T>
struct Results {
  template <std::size_t W>
  __device__ void put(int row, int column, const std::array<Wide<T>, W>& sums) const {
    if (row >= rows || column >= columns) return;
    T* to = corner + row * layout.stride + column;
    if (has_whole_pieces<T>(layout)) return store<W>(to, sums);
    for (int k = 0; k < static_cast<int>(W); ++k) {
      if (column + k < columns) to[k] = static_cast<T>(sums[k]);
    }
  }

  T* corner = nullptr;
  GemmSpec::Matrix layout;
  int rows = 0;
  int columns = 0;
};

// Each thread has 4 x 4 sums, 16 apart.
template <class T>
struct PlainSums {
  static constexpr int kSide = 64;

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
  __device__ void finish(const Results<T>& results) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) results.put(row(i), column(i), Lanes<T, 1>{sums[i]});
  }

  static __device__ int row(int i) { return static_cast<int>(threadIdx.x) / 16 + i / 4 * 16; }
  static __device__ int column(int i) { return static_cast<int>(threadIdx.x) % 16 + i % 4 * 16; }

  Lanes<T, 16> sums{};
};

#if __CUDA_ARCH__ >= 800
// Each warp has 4 x 4 blocks of 16 x 8 sums. nvcuda::wmma would load bf16 without ldmatrix.
template <class T>
struct TensorSums {
  static constexpr int kSide = 128;
  using Square = std::array<std::uint32_t, 4>;  // Of 16 x 16 elements: a word of each quarter.

  template <class A, class B>
  __device__ void add(const A& a, const B& b) {
#pragma unroll
    for (int term = 0; term < kTerms; term += 16) {
      const std::array right = {square_of(b, column(0), term), square_of(b, column(2), term)};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Square left = square_of(a, row(i), term);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          multiply(sums[i][j], left, right[j / 2][j % 2], right[j / 2][j % 2 + 2]);
      }
    }
  }
  __device__ void finish(const Results<T>& results) const {
#pragma unroll
    for (int k = 0; k < 32; ++k) {
      const std::array<float, 4>& four = sums[k / 8][k % 4];
      const int lower = k / 4 % 2;
      results.put(row(k / 8) + 8 * lower + lane() / 4, column(k % 4) + lane() % 4 * 2,
                  Lanes<T, 2>{four[2 * lower], four[2 * lower + 1]});
    }
  }

  static __device__ int lane() { return threadIdx.x % kWarp; }
  static __device__ int row(int i) { return threadIdx.x / kWarp / 4 * 64 + i * 16; }
  static __device__ int column(int j) { return threadIdx.x / kWarp % 4 * 32 + j * 8; }

  // Each thread names a stored row of a quarter.
  template <bool kDown>
  static __device__ Square square_of(const Panel<T, kSide, kDown>& panel, int outer, int term) {
    (kDown ? term : outer) += lane() % 8;
    const auto from = static_cast<std::uint32_t>(
        __cvta_generic_to_shared(&panel.at(outer + lane() / 8 % 2 * 8, term + lane() / 16 * 8)));
    Square words;
#define SHAKEDOWN_LOAD(how)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])          \
               : "r"(from)                                                               \
               : "memory")
    if constexpr (kDown) {
      SHAKEDOWN_LOAD(".trans");
    } else {
      SHAKEDOWN_LOAD("");
    }
#undef SHAKEDOWN_LOAD
    return words;
  }

  static __device__ void multiply(std::array<float, 4>& sums, const Square& a, std::uint32_t b0,
                                  std::uint32_t b1) {
#define SHAKEDOWN_MULTIPLY(types)                                            \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types                         \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (std::is_same_v<T, __half>) {
      SHAKEDOWN_MULTIPLY("f16.f16");
    } else {
      SHAKEDOWN_MULTIPLY("bf16.bf16");
    }
#undef SHAKEDOWN_MULTIPLY
  }

  std::array<std::array<std::array<float, 4>, 4>, 4> sums{};
};

template <class T>
using TileSums = std::conditional_t<sizeof(T) == 2, TensorSums<T>, PlainSums<T>>;
#else
template <class T>
using TileSums = PlainSums<T>;
#endif

template <class T, bool kDownA, bool kDownB>
__global__ void __launch_bounds__(kThreads, 2)
    portable_product_kernel(GemmSpec spec, Groups groups, GroupedCall call) {
  await_earlier_kernels();
  constexpr int kSide = TileSums<T>::kSide;
  // NOLINTBEGIN(*-member-init): shared memory cannot have an initialiser.
  __shared__ Panel<T, kSide, kDownA> a;
  __shared__ Panel<T, kSide, kDownB> b;
  // NOLINTEND(*-member-init)
  const auto multiply = [&](const Tile& tile) {
    TileSums<T> sums;
    PanelFiller<T, kSide, kDownA> of_a(call.a, spec.a, tile.a, tile.row);
    PanelFiller<T, kSide, kDownB> of_b(call.b, spec.b, tile.b, tile.column);
    of_a.fetch(0);
    of_b.fetch(0);
    for (int term = 0; term < tile.terms; term += kTerms) {
      of_a.fill(a, term);
      of_b.fill(b, term);
      __syncthreads();
      of_a.fetch(term + kTerms);
      of_b.fetch(term + kTerms);
      sums.add(a, b);
      __syncthreads();
    }
    sums.finish({static_cast<T*>(call.c) + (tile.c.first + tile.row) * spec.c.stride + tile.column,
                 spec.c, tile.c.count - tile.row, groups.n - tile.column});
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
