#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>

namespace shakedown {

// f8 is E4M3, and a word is 64 plain bits.
enum class DType { f64, f32, f16, bf16, i32, f8, i8, word, f8_e5m2 };

constexpr bool is_fp8(DType type) { return type == DType::f8 || type == DType::f8_e5m2; }

constexpr std::int64_t size_of(DType type) {
  switch (type) {
    case DType::f64:
    case DType::word: return 8;
    case DType::f8:
    case DType::f8_e5m2:
    case DType::i8: return 1;
    case DType::f32:
    case DType::i32: return 4;
    case DType::f16:
    case DType::bf16: return 2;
  }
  return 0;
}

// What the products of such operands are stored as.
constexpr DType result_type(DType operands) {
  return is_fp8(operands) ? DType::bf16 : operands == DType::i8 ? DType::i32 : operands;
}

constexpr const char* name_of(DType type) {
  constexpr std::array kNames = {"fp64", "fp32", "fp16",   "bf16",    "int32",
                                 "fp8",  "int8", "uint64", "fp8 e5m2"};
  return kNames.at(static_cast<std::size_t>(type));
}

// The value of an element with those bits.
constexpr double decode(DType type, std::uint64_t bits) {
  // E5M2 is the upper half of fp16.
  const auto low = static_cast<std::uint32_t>(type == DType::f8_e5m2 ? bits << 8 : bits);
  if (type == DType::f64) return std::bit_cast<double>(bits);
  if (type == DType::i32) return static_cast<std::int32_t>(low);
  if (type == DType::i8) return static_cast<std::int8_t>(low);
  if (type == DType::word) return static_cast<double>(bits);
  if (type == DType::f8 && (low & 0x7f) == 0x7f) return std::numeric_limits<double>::quiet_NaN();
  if (type == DType::f8)
    return std::bit_cast<float>((low & 0x80) << 24 | (low & 0x7f) << 20) * 0x1p120;
  if (type == DType::f32 || type == DType::bf16)
    return std::bit_cast<float>(type == DType::bf16 ? low << 16 : low);
  // In a float's fields, a finite fp16 number is too small by the difference of their biases.
  const bool finite = (low & 0x7c00) != 0x7c00;
  const std::uint32_t wide =
      (low & 0x8000) << 16 | (low & 0x7fff) << 13 | (finite ? 0 : 0xffU << 23);
  return std::bit_cast<float>(wide) * 0x1p112;
}

// The bits of an element of a tensor in host memory.
inline std::uint64_t element_bits(const void* tensor, DType type, std::int64_t element) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(tensor) + element * size_of(type), size_of(type));
  return bits;
}

}  // namespace shakedown
