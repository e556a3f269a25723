// CUDA's bf16 conversions; see cuda_fp16.h.
#pragma once

#include "cpu/vector.h"

using __nv_bfloat16 = asr::BFloat16;

static inline uint16_t __bfloat16_as_ushort(__nv_bfloat16 x) { return x.bits; }
static inline __nv_bfloat16 __float2bfloat16_rn(float x) { return asr::cpu::to_storage<__nv_bfloat16>(x); }
