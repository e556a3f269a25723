// Vectors as wide as the instruction set that this file is being compiled for, and their loads and stores.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "arithmetic.h"
#include "dtype.h"

namespace asr::cpu {
namespace {  // Each instruction set gets its own definitions.

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
constexpr __mmask16 kAllLanes = 0xffff;  // The unmasked conversions draw false warnings from GCC 12.
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int kBytes>
struct VectorType {
  typedef T type __attribute__((vector_size(kBytes)));
};

template <class T, int kBytes = kVectorBytes>
using Vector = typename VectorType<T, kBytes>::type;

template <class Real>
constexpr int kLanes = kVectorBytes / sizeof(Real);

template <class Real>
using VectorBits = Vector<typename Format<Real>::Bits>;

using Floats = Vector<float>;
using Words = Vector<uint32_t>;
using HalfWords = Vector<uint16_t, kVectorBytes / 2>;

template <class Real>
ASR_INLINE Vector<Real> vector_exp(Vector<Real> x) {
  return bounded_exp<Real, Vector<Real>, VectorBits<Real>>(x);
}

// Folds the lanes with `larger` or with addition.
template <class Real, bool kMaximum, int kBytes = kVectorBytes>
ASR_INLINE Real fold(Vector<Real, kBytes> x) {
  if constexpr (kBytes == 2 * sizeof(Real)) {
    return kMaximum ? larger<Real>(x[0], x[1]) : x[0] + x[1];
  } else {
    Vector<Real, kBytes / 2> halves[2];
    memcpy(halves, &x, kBytes);
    return fold<Real, kMaximum, kBytes / 2>(kMaximum ? larger(halves[0], halves[1]) : halves[0] + halves[1]);
  }
}

ASR_INLINE Words extend_words(HalfWords x) {
#if defined(__AVX512F__)
  return Words(_mm512_maskz_cvtepu16_epi32(kAllLanes, __m256i(x)));
#elif defined(__AVX2__)
  return Words(_mm256_cvtepu16_epi32(__m128i(x)));
#else
  return __builtin_convertvector(x, Words);
#endif
}

ASR_INLINE Floats widen(HalfWords x, BFloat16) { return Floats(extend_words(x) << 16); }

ASR_INLINE HalfWords narrow(Floats x, BFloat16) {
  const Words bits = Words(x);
  const Words nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  const Words rounded = x == x ? nearest_even : Words{} + 0x7fc0;
#if defined(__AVX2__) && !defined(__AVX512F__)
  return HalfWords(
      _mm_packus_epi32(_mm256_castsi256_si128(__m256i(rounded)), _mm256_extracti128_si256(__m256i(rounded), 1)));
#else
  return __builtin_convertvector(rounded, HalfWords);
#endif
}

ASR_INLINE Floats widen(HalfWords x, Float16) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(kAllLanes, __m256i(x));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(__m128i(x));
#else
  const Words bits = extend_words(x), magnitude = bits & 0x7fff;
  const Words normal = (magnitude << 13) + ((127 - 15) << 23);
  // 0.5 has a unit in the last place of 2^-24, which is fp16's subnormal step.
  const Words subnormal = Words(Floats(magnitude | 0x3f000000) - 0.5f);
  const Words finite = magnitude < 0x0400 ? subnormal : normal;
  return Floats((magnitude < 0x7c00 ? finite : normal | 0x7f800000) | ((bits & 0x8000) << 16));
#endif
}

ASR_INLINE HalfWords narrow(Floats x, Float16) {
#if defined(__AVX512F__)
  return HalfWords(_mm512_maskz_cvtps_ph(kAllLanes, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(__AVX2__)
  return HalfWords(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#else
  const Words bits = Words(x), magnitude = bits & 0x7fffffff;
  const Words normal = (magnitude - ((127 - 15) << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const Words subnormal = Words(Floats(magnitude) + 0.5f) - 0x3f000000;
  const Words finite = Floats(magnitude) < 0x1p-14f ? subnormal : normal;
  const Words special = x == x ? Words{} + 0x7c00 : Words{} + 0x7e00;
  return __builtin_convertvector((Floats(magnitude) < 65536.f ? finite : special) | ((bits >> 16) & 0x8000), HalfWords);
#endif
}

// Neither loads nor stores need alignment.
template <class Storage>
ASR_INLINE Vector<RealOf<Storage>> load(const Storage* from) {
  std::conditional_t<sizeof(Storage) == 2, HalfWords, Vector<RealOf<Storage>>> raw;
  memcpy(&raw, from, sizeof(raw));
  if constexpr (sizeof(Storage) == 2) {
    return widen(raw, Storage{});
  } else {
    return raw;
  }
}

template <class Storage>
ASR_INLINE void store(Storage* to, Vector<RealOf<Storage>> x) {
  if constexpr (sizeof(Storage) == 2) {
    const HalfWords raw = narrow(x, Storage{});
    memcpy(to, &raw, sizeof(raw));
  } else {
    memcpy(to, &x, sizeof(x));
  }
}

template <class Storage>
ASR_INLINE RealOf<Storage> to_real(Storage x) {
  if constexpr (sizeof(Storage) == 2) {
    return widen(HalfWords{x.bits}, x)[0];
  } else {
    return x;
  }
}

template <class Storage>
ASR_INLINE Storage to_storage(RealOf<Storage> x) {
  if constexpr (sizeof(Storage) == 2) {
    return {narrow(Floats{x}, Storage{})[0]};
  } else {
    return x;
  }
}

}  // namespace
}  // namespace asr::cpu
