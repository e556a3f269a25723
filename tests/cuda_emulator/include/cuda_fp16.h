// CUDA's fp16 conversions, by way of the CPU kernels' portable ones, which are tested against torch on every value.
#pragma once

#include "cpu/vector.h"

using __half = asr::Float16;

static inline __half __ushort_as_half(uint16_t bits) { return {bits}; }
static inline uint16_t __half_as_ushort(__half x) { return x.bits; }
static inline float __half2float(__half x) { return asr::cpu::to_real(x); }
static inline __half __float2half_rn(float x) { return asr::cpu::to_storage<__half>(x); }
