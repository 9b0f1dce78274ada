#include "worker/replica/cpu/cpu_engine.h"

namespace shakedown {

void cast_on_cpu(const Fp8Cast& cast) {
  const Index elements = cast.rows * cast.columns;
  const Index padded = padded_for_fp8(cast.rows);
  std::uint32_t range = 0;
  for (Index i = 0; i < elements; ++i) range = std::max<std::uint32_t>(range, cast.in[i] & 0x7fff);
  *cast.scale = cast.scale_for(range);
  const float factor = 1 / *cast.scale;
  const auto encode =
      cast.type == DType::f8 ? Fp8Format<DType::f8>::encode : Fp8Format<DType::f8_e5m2>::encode;
  std::memset(cast.transposed, 0, padded * cast.columns);
  for (Index row = 0, i = 0; row < cast.rows; ++row) {
    for (Index column = 0; column < cast.columns; ++column, ++i) {
      cast.straight[i] = cast.transposed[column * padded + row] =
          encode(std::bit_cast<float>(std::uint32_t{cast.in[i]} << 16) * factor);
    }
  }
  const std::array<ProbeTask, 3> matrices = {{{cast.in, 2 * elements},
                                              {cast.straight, elements},
                                              {cast.transposed, padded * cast.columns}}};
  for (std::size_t k = 0; k < matrices.size(); ++k) {
    if (cast.totals[k] != nullptr) *cast.totals[k] += matrices[k].sum_on_host();
  }
}

}  // namespace shakedown
