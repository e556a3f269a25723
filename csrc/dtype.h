// The storage formats of logits. Half types are only stored: arithmetic on them is fp32.
#pragma once

#include <cstdint>
#include <type_traits>

namespace asr {

enum class DType { float16, bfloat16, float32, float64 };

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <class Storage>
using RealOf = std::conditional_t<std::is_same_v<Storage, double>, double, float>;

// Calls `body` with a value of the storage type.
template <class Body>
void with_storage(DType dtype, Body body) {
  switch (dtype) {
    case DType::float16:
      return body(Float16{});
    case DType::bfloat16:
      return body(BFloat16{});
    case DType::float32:
      return body(float{});
    case DType::float64:
      return body(double{});
  }
}

// Calls `body` with a value of the type that arithmetic on `dtype` uses.
template <class Body>
void with_real(DType dtype, Body body) {
  dtype == DType::float64 ? body(double{}) : body(float{});
}

}  // namespace asr
