// How the results of a grouped product are dealt out as square tiles.
#pragma once

#include "worker/replica/ops/gemm.h"

namespace shakedown {

// See GemmSpec.
struct Groups {
  Groups(const GemmSpec& spec, const std::int32_t* first_rows)
      : starts(first_rows),
        count(static_cast<int>(spec.groups)),
        m(static_cast<int>(spec.m)),
        n(static_cast<int>(spec.n)),
        k(static_cast<int>(spec.k)) {}

  const std::int32_t* starts;
  int count;
  int m;
  int n;
  int k;
};

struct Tile {
  RowRange a;  // The stored rows of its group's three matrices.
  RowRange b;
  RowRange c;
  int row = 0;  // Within those of C.
  int column = 0;
  int terms = 0;
};

// Calls work(tile) for every `step`th tile from `next` on. The terms of a sum lie down the stored
// columns of a matrix that is "down", and otherwise along its rows.
template <int kSide, class Work>
__device__ void for_each_tile(const Groups& all, bool down_a, bool down_b, int next, int step,
                              Work work) {
  const int across = (all.n + kSide - 1) / kSide;
  for (int group = 0; group < all.count; ++group) {
    const RowRange own = rows_of_group(all.starts, group, down_a ? all.k : all.m);
    const int weight_rows = down_a ? all.m : down_b ? all.k : all.n;
    const RowRange weight{group * weight_rows, weight_rows};
    const RowRange c = down_a ? weight : own;
    const int tiles = (c.count + kSide - 1) / kSide * across;
    for (; next < tiles; next += step) {
      work(Tile{own, down_a ? own : weight, c, next / across * kSide, next % across * kSide,
                down_a ? own.count : all.k});
    }
    next -= tiles;
  }
}

}  // namespace shakedown
