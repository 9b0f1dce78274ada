#pragma once

#include <cstdint>

namespace shakedown {

enum class DType { f64, f32, f16, bf16, i32 };

constexpr std::int64_t size_of(DType type) {
  switch (type) {
    case DType::f64: return 8;
    case DType::f32:
    case DType::i32: return 4;
    case DType::f16:
    case DType::bf16: return 2;
  }
  return 0;
}

}  // namespace shakedown
