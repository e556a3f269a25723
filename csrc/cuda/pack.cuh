// Sixteen bytes of storage, moved by one instruction, and conversions between storage and arithmetic types.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "arithmetic.h"
#include "dtype.h"

namespace asr::cuda {

constexpr int kPackBytes = 16;

template <class Storage>
constexpr int kPackSize = kPackBytes / sizeof(Storage);

// Words, not Storage: the compiler would load a struct of small fields one field at a time.
using Pack = uint4;

template <class Storage>
__device__ __forceinline__ RealOf<Storage> to_real(Storage x) {
  if constexpr (std::is_same_v<Storage, Float16>) {
    return __half2float(__ushort_as_half(x.bits));
  } else if constexpr (std::is_same_v<Storage, BFloat16>) {
    return __uint_as_float(uint32_t(x.bits) << 16);
  } else {
    return x;
  }
}

template <class Storage>
__device__ __forceinline__ Storage to_storage(RealOf<Storage> x) {
  if constexpr (std::is_same_v<Storage, Float16>) {
    return {__half_as_ushort(__float2half_rn(x))};
  } else if constexpr (std::is_same_v<Storage, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(x))};
  } else {
    return x;
  }
}

// `k` must be known after unrolling, or the pack would leave its registers.
template <class Storage>
__device__ __forceinline__ RealOf<Storage> element(const Pack& pack, int k) {
  const uint32_t words[4] = {pack.x, pack.y, pack.z, pack.w};
  if constexpr (sizeof(Storage) == 2) {
    return to_real(Storage{uint16_t(words[k / 2] >> (16 * (k % 2)))});
  } else if constexpr (sizeof(Storage) == 4) {
    return __uint_as_float(words[k]);
  } else {
    return __hiloint2double(int(words[2 * k + 1]), int(words[2 * k]));
  }
}

// The pack whose element k is value(k).
template <class Storage, class Value>
__device__ __forceinline__ Pack make_pack(Value value) {
  uint32_t words[4] = {};
#pragma unroll
  for (int k = 0; k < kPackSize<Storage>; ++k) {
    if constexpr (sizeof(Storage) == 2) {
      words[k / 2] |= uint32_t(to_storage<Storage>(value(k)).bits) << (16 * (k % 2));
    } else if constexpr (sizeof(Storage) == 4) {
      words[k] = __float_as_uint(value(k));
    } else {
      const double x = value(k);
      words[2 * k] = uint32_t(__double2loint(x));
      words[2 * k + 1] = uint32_t(__double2hiint(x));
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

ASR_INLINE bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % kPackBytes == 0; }

// A row as a head of single values, whole aligned packs, and a tail of single values.
template <class Storage>
struct RowSplit {
  int head, packs, singles;

  __device__ __forceinline__ RowSplit(const Storage* row, int size) {
    head = smaller(size, int(-reinterpret_cast<uintptr_t>(row) % kPackBytes / sizeof(Storage)));
    packs = (size - head) / kPackSize<Storage>;
    singles = size - packs * kPackSize<Storage>;
  }

  __device__ __forceinline__ int single(int i) const { return i < head ? i : i + packs * kPackSize<Storage>; }

  __device__ __forceinline__ int start_of(int pack) const { return head + pack * kPackSize<Storage>; }
};

}  // namespace asr::cuda
