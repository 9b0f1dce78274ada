// See Fp8Cast. The first kernel finds the range, and the second casts squares of 128 x 128
// elements. It turns them in shared memory, so that every access to the matrices is of whole lines.
#include <cuda_fp8.h>

#include "worker/replica/cuda/kernels.h"
#include "worker/replica/cuda/launch.cuh"

namespace shakedown {
namespace {

constexpr int kSquare = 128;
constexpr int kPieces = 4;  // A thread has so many pieces of 16 elements, one below the other.
constexpr int kLoadsAtOnce = 8;

using Piece = Packed<std::uint32_t, 4>;

__global__ void clear_range_kernel(std::uint32_t* range) {
  await_earlier_kernels();
  *range = 0;
}

// From the end, which is the part of a fresh tensor that the L2 cache still holds. The cast then
// finds the start there.
__global__ void range_kernel(const Piece* pieces, Index count, std::uint32_t* range) {
  await_earlier_kernels();
  const Index last = count - 1 - Index{blockIdx.x} * kLoadsAtOnce * kThreads - threadIdx.x;
  std::array<Piece, kLoadsAtOnce> loaded{};
  for (int k = 0; k < kLoadsAtOnce; ++k)
    loaded[k] = pieces[std::max<Index>(last - k * kThreads, 0)];
  std::uint32_t both = 0;
  for (const Piece& piece : loaded) {
    for (const std::uint32_t pair : piece.values) both = __vmaxu2(both, pair & 0x7fff'7fff);
  }
  std::uint32_t most = std::max(both & 0xffff, both >> 16);
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    most = std::max(most, __shfl_xor_sync(~0U, most, distance));
  if (threadIdx.x % kWarp == 0 && most > *range) atomicMax(range, most);
}

template <__nv_fp8_interpretation_t kFormat>
__device__ std::uint32_t encode_four(std::uint32_t first, std::uint32_t second, float factor) {
  const auto two = [&](std::uint32_t pair) -> std::uint32_t {
    const auto [low, high] = widen_two<__nv_bfloat16>(pair);
    return __nv_cvt_float2_to_fp8x2({low * factor, high * factor}, __NV_SATFINITE, kFormat);
  };
  return __byte_perm(two(first), two(second), 0x5410);
}

// Of 4 x 4 bytes.
__device__ std::array<std::uint32_t, 4> turn(const std::array<std::uint32_t, 4>& rows) {
  std::array<std::uint32_t, 4> columns{};
  for (int half = 0; half < 2; ++half) {
    const std::uint32_t upper = __byte_perm(rows[0], rows[1], half == 0 ? 0x5140 : 0x7362);
    const std::uint32_t lower = __byte_perm(rows[2], rows[3], half == 0 ? 0x5140 : 0x7362);
    columns[2 * half] = __byte_perm(upper, lower, 0x5410);
    columns[2 * half + 1] = __byte_perm(upper, lower, 0x7632);
  }
  return columns;
}

// A thread's pieces of an 8-bit matrix, and of its source. In a whole square it has all.
template <bool kWhole>
struct Pieces {
  __device__ Pieces(Index row, Index column, Index rows, Index columns)
      : first(row * columns + column),
        stride(columns),
        count(column < columns ? static_cast<int>(std::min<Index>(rows - row, kPieces)) : 0) {}

  // Calls work(k, the first element of piece k).
  template <class Work>
  __device__ void each(Work work) const {
#pragma unroll
    for (int k = 0; k < kPieces; ++k) {
      if (kWhole || k < count) work(k, first + k * stride);
    }
  }

  __device__ void write(std::uint8_t* matrix, const std::array<Piece, kPieces>& values) const {
    each([&](int k, Index at) { store(reinterpret_cast<std::uint32_t*>(matrix + at), values[k]); });
  }
  __device__ std::array<Piece, kPieces> read_back(const std::uint8_t* matrix) const {
    std::array<Piece, kPieces> values{};
    each([&](int k, Index at) {
      values[k] = fetch_stored<4>(reinterpret_cast<const std::uint32_t*>(matrix + at));
    });
    return values;
  }
  __device__ std::uint64_t digest(const std::array<Piece, kPieces>& values) const {
    std::uint64_t sum = 0;
    each([&](int k, Index at) { sum += digest_of(values[k], at >> 2); });
    return sum;
  }

  Index first;
  Index stride;
  int count;
};

template <__nv_fp8_interpretation_t kFormat, bool kWhole>
__global__ void __launch_bounds__(kThreads, 4)
    cast_kernel(const SHAKEDOWN_IN_PLACE Fp8Cast cast, unsigned across,
                const std::uint32_t* range) {
  await_earlier_kernels();
  // By column. A column's pieces are in an order of its own, which spreads them over the banks.
  // NOLINTNEXTLINE(*-member-init): shared memory cannot have an initialiser.
  __shared__ std::array<std::array<Piece, kSquare / 16>, kSquare> turned;
  const Index top = Index{blockIdx.x / across} * kSquare;
  const Index left = Index{blockIdx.x % across} * kSquare;
  const unsigned down = threadIdx.x / 8;
  const unsigned along = threadIdx.x % 8;
  const Pieces<kWhole> straight(top + kPieces * down, left + 16 * along, cast.rows, cast.columns);
  const Pieces<kWhole> transposed(left + kPieces * down, top + 16 * along, cast.columns,
                                  padded_for_fp8(cast.rows));
  std::array<std::array<Piece, 2>, kPieces> source{};
  straight.each([&](int k, Index at) {
    const auto* both = reinterpret_cast<const Piece*>(cast.in + at);
    source[k] = {both[0], both[1]};
  });
  const float scale = cast.scale_for(*range);
  if (thread_index() == 0) *cast.scale = scale;

  std::array<Piece, kPieces> pieces{};
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    std::array<std::uint32_t, kPieces> rows{};
    for (int k = 0; k < kPieces; ++k) {
      const auto& pairs = source[k][word / 2].values;
      pieces[k].values[word] = rows[k] =
          encode_four<kFormat>(pairs[word % 2 * 2], pairs[word % 2 * 2 + 1], 1 / scale);
    }
    const std::array<std::uint32_t, 4> columns = turn(rows);
    for (int k = 0; k < 4; ++k)
      turned[16 * along + 4 * word + k][down / 4 ^ along].values[down % 4] = columns[k];
  }
  straight.write(cast.straight, pieces);
  Counts<3> digests{};
  if (cast.totals[0] != nullptr) {
    straight.each([&](int k, Index at) {
      digests[0] += digest_of(source[k][0], at >> 1) + digest_of(source[k][1], (at >> 1) + 4);
    });
  }
  __syncthreads();
  for (int k = 0; k < kPieces; ++k) pieces[k] = turned[kPieces * down + k][along ^ down / 4];
  transposed.write(cast.transposed, pieces);
  if (cast.totals[1] != nullptr || cast.totals[2] != nullptr) {
    const std::array stored = {straight.read_back(cast.straight),
                               transposed.read_back(cast.transposed)};
    digests[1] = straight.digest(stored[0]);
    digests[2] = transposed.digest(stored[1]);
  }
  add_to_totals(cast, digests);
}

template <__nv_fp8_interpretation_t kFormat>
void launch_squares(const Fp8Cast& cast, const std::uint32_t* range, cudaStream_t stream) {
  const auto across = static_cast<unsigned>(divide_up(cast.columns, kSquare));
  const dim3 grid(across * divide_up(cast.rows, kSquare));
  (cast.rows | cast.columns) % kSquare == 0
      ? launch<cast_kernel<kFormat, true>>(grid, kThreads, stream, cast, across, range)
      : launch<cast_kernel<kFormat, false>>(grid, kThreads, stream, cast, across, range);
}

}  // namespace

void launch_fp8_cast(Gpu& gpu, const Fp8Cast& cast) {
  auto* range = static_cast<std::uint32_t*>(gpu.scratch(4));
  const Index pieces = cast.rows * cast.columns / 8;
  launch<clear_range_kernel>(1, 1, gpu.stream(), range);
  launch<range_kernel>(divide_up(pieces, kLoadsAtOnce * kThreads), kThreads, gpu.stream(),
                       reinterpret_cast<const Piece*>(cast.in), pieces, range);
  cast.type == DType::f8 ? launch_squares<__NV_E4M3>(cast, range, gpu.stream())
                         : launch_squares<__NV_E5M2>(cast, range, gpu.stream());
}

}  // namespace shakedown
