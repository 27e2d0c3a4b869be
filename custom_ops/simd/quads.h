// Four int8 weights times four vectors of uint8, exactly, into four vectors of int32.
//
// A byte vector has four times the lanes of a sum. Which sum a byte joins follows from the cheapest interleaving,
// and `sum_of_byte` tells it, so that callers can lay their bytes out to match.
#pragma once

#include "simd/vector.h"

namespace mamdeploy {
namespace {

// Interleaves the int16 of the low or high halves of each 16 bytes.
template <bool kHigh>
MAMDEPLOY_INLINE Shorts zip_shorts(Shorts a, Shorts b) {
#if defined(MAMDEPLOY_ISA_avx512) || defined(MAMDEPLOY_ISA_avx512bw)
  return (Shorts)(kHigh ? _mm512_unpackhi_epi16((__m512i)a, (__m512i)b)
                        : _mm512_unpacklo_epi16((__m512i)a, (__m512i)b));
#elif defined(MAMDEPLOY_ISA_avx2)
  return (Shorts)(kHigh ? _mm256_unpackhi_epi16((__m256i)a, (__m256i)b)
                        : _mm256_unpacklo_epi16((__m256i)a, (__m256i)b));
#elif defined(MAMDEPLOY_ISA_sse2)
  return (Shorts)(kHigh ? _mm_unpackhi_epi16((__m128i)a, (__m128i)b) : _mm_unpacklo_epi16((__m128i)a, (__m128i)b));
#else
  return kHigh ? vzip2q_s16(a, b) : vzip1q_s16(a, b);
#endif
}

#if defined(MAMDEPLOY_ISA_avx512)

constexpr size_t sum_of_byte(size_t byte) { return byte % 16 / 4 * kLanes + byte / 16 * 4 + byte % 4; }

// 256 products in eight interleavings and four VNNI instructions.
MAMDEPLOY_INLINE void add_quad(const Shorts* x, Shorts weights, Ints* sums) {
  const auto add = [&](Shorts ab, Shorts cd, Ints* two) MAMDEPLOY_INLINE_LAMBDA {
    two[0] = (Ints)_mm512_dpbusd_epi32((__m512i)two[0], (__m512i)zip_shorts<false>(ab, cd), (__m512i)weights);
    two[1] = (Ints)_mm512_dpbusd_epi32((__m512i)two[1], (__m512i)zip_shorts<true>(ab, cd), (__m512i)weights);
  };
  const __m512i a = (__m512i)x[0], b = (__m512i)x[1], c = (__m512i)x[2], d = (__m512i)x[3];
  add((Shorts)_mm512_unpacklo_epi8(a, b), (Shorts)_mm512_unpacklo_epi8(c, d), sums);
  add((Shorts)_mm512_unpackhi_epi8(a, b), (Shorts)_mm512_unpackhi_epi8(c, d), sums + 2);
}

#else

constexpr size_t sum_of_byte(size_t byte) {
  return (byte % 16 / 8 * 2 + byte % 2) * kLanes + byte / 16 * 4 + byte % 8 / 2;
}

// Through int16, because x86's older product of bytes saturates.
MAMDEPLOY_INLINE void add_quad(const Shorts* x, Shorts weights, Ints* sums) {
  using Halves = uint16_t __attribute__((vector_size(kVectorBytes)));
  const auto add = [](Shorts zipped, Shorts pair, Ints* two) MAMDEPLOY_INLINE_LAMBDA {
    two[0] = dot_pairs(zipped & 0xff, pair, two[0]);
    two[1] = dot_pairs((Shorts)((Halves)zipped >> 8), pair, two[1]);
  };
  const Shorts pairs[2] = {(Shorts)((Halves)weights << 8) >> 8, weights >> 8};
  MAMDEPLOY_UNROLL
  for (size_t i = 0; i < 2; ++i) {
    add(zip_shorts<false>(x[i], x[i + 2]), pairs[i], sums);
    add(zip_shorts<true>(x[i], x[i + 2]), pairs[i], sums + 2);
  }
}

#endif

}  // namespace
}  // namespace mamdeploy
