// Exact sums of four products of a uint8 input and an int8 weight.
//
// `dot_quad` takes a vector of weights and four inputs. `add_quad` takes four weights and four vectors of inputs, and
// gives four vectors of sums. Which sum a byte joins follows from the cheapest interleaving, and `sum_of_byte` tells
// it, so that callers can lay their bytes out to match.
#pragma once

#include "simd/vector.h"

namespace mamdeploy {
namespace {

// Inputs come with this taken away, since Arm's instruction needs both factors signed.
#if defined(MAMDEPLOY_BYTE_DOT) && defined(MAMDEPLOY_ISA_neon)
constexpr int kInputOffset = 128;
#else
constexpr int kInputOffset = 0;
#endif

#if defined(MAMDEPLOY_BYTE_DOT) || defined(MAMDEPLOY_ISA_avx512)

constexpr bool kHasByteDot = true;
using QuadInput = uint8_t;

MAMDEPLOY_INLINE Ints dot_bytes(Shorts x, Shorts weights, Ints sum) {
#if defined(MAMDEPLOY_ISA_avx512)
  return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)x, (__m512i)weights);
#elif defined(MAMDEPLOY_ISA_avx2)
  return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)x, (__m256i)weights);
#else
  return vdotq_s32(sum, (int8x16_t)x, (int8x16_t)weights);
#endif
}

MAMDEPLOY_INLINE Ints dot_quad(Shorts weights, const QuadInput* x, Ints sum) {
#if defined(MAMDEPLOY_ISA_neon)
  // A load into every lane would take a vector pipe from the products.
  const uint32x2_t four{load<uint32_t>(x), 0};
  return vdotq_lane_s32(sum, (int8x16_t)weights, (int8x8_t)four, 0);
#else
  return dot_bytes(splat_word<Shorts>(x), weights, sum);
#endif
}

constexpr size_t sum_of_byte(size_t byte) { return byte % 16 / 4 * kLanes + byte / 16 * 4 + byte % 4; }

MAMDEPLOY_INLINE void add_quad(const Shorts* x, Shorts weights, Ints* sums) {
  const auto add = [&](Chars ab, Chars cd, Ints* two) MAMDEPLOY_INLINE_LAMBDA {
    two[0] = dot_bytes(zip<0>((Shorts)ab, (Shorts)cd), weights, two[0]);
    two[1] = dot_bytes(zip<1>((Shorts)ab, (Shorts)cd), weights, two[1]);
  };
  const Chars a = (Chars)x[0], b = (Chars)x[1], c = (Chars)x[2], d = (Chars)x[3];
  add(zip<0>(a, b), zip<0>(c, d), sums);
  add(zip<1>(a, b), zip<1>(c, d), sums + 2);
}

#else

// Through int16, because x86's older product of bytes saturates.
constexpr bool kHasByteDot = false;
using QuadInput = int16_t;

MAMDEPLOY_INLINE Shorts even_bytes(Shorts weights) { return (Shorts)((Halves)weights << 8) >> 8; }

// The weights are in the order 0, 2, 1, 3.
MAMDEPLOY_INLINE Ints dot_quad(Shorts weights, const QuadInput* x, Ints sum) {
  sum = dot_pairs(even_bytes(weights), splat_word<Shorts>(x), sum);
  return dot_pairs(weights >> 8, splat_word<Shorts>(x + 2), sum);
}

constexpr size_t sum_of_byte(size_t byte) {
  return (byte % 16 / 8 * 2 + byte % 2) * kLanes + byte / 16 * 4 + byte % 8 / 2;
}

MAMDEPLOY_INLINE void add_quad(const Shorts* x, Shorts weights, Ints* sums) {
  const auto add = [](Shorts zipped, Shorts pair, Ints* two) MAMDEPLOY_INLINE_LAMBDA {
    two[0] = dot_pairs(zipped & 0xff, pair, two[0]);
    two[1] = dot_pairs((Shorts)((Halves)zipped >> 8), pair, two[1]);
  };
  const Shorts pairs[2] = {even_bytes(weights), weights >> 8};
  MAMDEPLOY_UNROLL
  for (size_t i = 0; i < 2; ++i) {
    add(zip<0>(x[i], x[i + 2]), pairs[i], sums);
    add(zip<1>(x[i], x[i + 2]), pairs[i], sums + 2);
  }
}

#endif

}  // namespace
}  // namespace mamdeploy
