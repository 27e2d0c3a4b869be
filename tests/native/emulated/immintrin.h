// Stands in for the compiler's header, so that the AVX-512 microkernels run on any CPU.
#pragma once

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// SIMDe 0.7.4 gives this alias the arguments of the masked form.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// SIMDe 0.7.4 lacks this one, which the kernels use with a full mask.
inline __m512i _mm512_maskz_cvtepi8_epi32(int, __m128i bytes) {
  using Narrow = int8_t __attribute__((vector_size(16)));
  using Wide = int32_t __attribute__((vector_size(64)));
  return (__m512i) __builtin_convertvector((Narrow)bytes, Wide);
}
