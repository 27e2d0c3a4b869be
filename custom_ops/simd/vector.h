// Vectors of the instruction set that this translation unit is compiled for.
//
// Kernels use the compiler's vector operators; only what those lack or compile badly has a shim here.
// Everything is in an anonymous namespace, or the linker would merge it across instruction sets. For the
// same reason, code that includes this header must not instantiate the standard library's templates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(MAMDEPLOY_ISA_neon)
#include <arm_neon.h>
#else
#include <immintrin.h>
#endif

#define MAMDEPLOY_INLINE inline __attribute__((always_inline))
#define MAMDEPLOY_INLINE_LAMBDA __attribute__((always_inline))
// Loops over an array of accumulators must unroll early, or the array lives in memory.
#define MAMDEPLOY_UNROLL _Pragma("GCC unroll 16")

namespace mamdeploy {
namespace {

#if defined(MAMDEPLOY_ISA_avx512) || defined(MAMDEPLOY_ISA_avx512bw)
constexpr size_t kVectorBytes = 64;
#elif defined(MAMDEPLOY_ISA_avx2)
constexpr size_t kVectorBytes = 32;
#else
constexpr size_t kVectorBytes = 16;
#endif
constexpr size_t kLanes = kVectorBytes / sizeof(float);
#if defined(MAMDEPLOY_ISA_avx2) || defined(MAMDEPLOY_ISA_sse2)
constexpr size_t kRegisters = 16;
#else
constexpr size_t kRegisters = 32;
#endif
// Whether part of a vector is as cheap to load and store as all of it.
constexpr bool kHasMasks = kVectorBytes == 64;
constexpr float kInfinity = __builtin_inff();

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Ints = int32_t __attribute__((vector_size(kVectorBytes)));
using Words = uint32_t __attribute__((vector_size(kVectorBytes)));
using Shorts = int16_t __attribute__((vector_size(kVectorBytes)));
using Halves = uint16_t __attribute__((vector_size(kVectorBytes)));
using Chars = int8_t __attribute__((vector_size(kVectorBytes)));

// max and min give NaN if b is NaN. greater_bits has bit i set where a[i] > b[i]. multiply_add is fused where the
// CPU can. dot_pairs adds neighbouring products to c, wrapping around; each product must fit int16.
#if defined(MAMDEPLOY_ISA_avx512) || defined(MAMDEPLOY_ISA_avx512bw)
// The unmasked forms compile to the same instruction, but make GCC 12 warn about its own header.
MAMDEPLOY_INLINE Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(0xffff, a, b); }
MAMDEPLOY_INLINE Floats min(Floats a, Floats b) { return _mm512_maskz_min_ps(0xffff, a, b); }
MAMDEPLOY_INLINE uint32_t greater_bits(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }
MAMDEPLOY_INLINE uint32_t at_least_bits(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }
MAMDEPLOY_INLINE bool any(Ints mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0; }
MAMDEPLOY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
MAMDEPLOY_INLINE Ints dot_pairs(Shorts a, Shorts b, Ints c) {
  return (Ints)((Words)c + (Words)_mm512_madd_epi16((__m512i)a, (__m512i)b));
}
#elif defined(MAMDEPLOY_ISA_avx2)
MAMDEPLOY_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
MAMDEPLOY_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
MAMDEPLOY_INLINE uint32_t greater_bits(Floats a, Floats b) { return _mm256_movemask_ps((Floats)(a > b)); }
MAMDEPLOY_INLINE uint32_t at_least_bits(Floats a, Floats b) { return _mm256_movemask_ps((Floats)(a >= b)); }
MAMDEPLOY_INLINE bool any(Ints mask) { return _mm256_movemask_ps((Floats)mask) != 0; }
MAMDEPLOY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
MAMDEPLOY_INLINE Ints dot_pairs(Shorts a, Shorts b, Ints c) {
  return (Ints)((Words)c + (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b));
}
#elif defined(MAMDEPLOY_ISA_sse2)
MAMDEPLOY_INLINE Floats max(Floats a, Floats b) { return _mm_max_ps(a, b); }
MAMDEPLOY_INLINE Floats min(Floats a, Floats b) { return _mm_min_ps(a, b); }
MAMDEPLOY_INLINE uint32_t greater_bits(Floats a, Floats b) { return _mm_movemask_ps((Floats)(a > b)); }
MAMDEPLOY_INLINE uint32_t at_least_bits(Floats a, Floats b) { return _mm_movemask_ps((Floats)(a >= b)); }
MAMDEPLOY_INLINE bool any(Ints mask) { return _mm_movemask_ps((Floats)mask) != 0; }
MAMDEPLOY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
MAMDEPLOY_INLINE Ints dot_pairs(Shorts a, Shorts b, Ints c) {
  return (Ints)((Words)c + (Words)_mm_madd_epi16((__m128i)a, (__m128i)b));
}
#elif defined(MAMDEPLOY_ISA_neon)
MAMDEPLOY_INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
MAMDEPLOY_INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
MAMDEPLOY_INLINE uint32_t greater_bits(Floats a, Floats b) {
  return vaddvq_s32((int32x4_t)((a > b) & Ints{1, 2, 4, 8}));
}
MAMDEPLOY_INLINE uint32_t at_least_bits(Floats a, Floats b) {
  return vaddvq_s32((int32x4_t)((a >= b) & Ints{1, 2, 4, 8}));
}
MAMDEPLOY_INLINE bool any(Ints mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }
MAMDEPLOY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
MAMDEPLOY_INLINE Ints dot_pairs(Shorts a, Shorts b, Ints c) { return vpadalq_s16(c, a * b); }
#endif

template <class T>
MAMDEPLOY_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
MAMDEPLOY_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

template <class Vector = Floats, class T>
MAMDEPLOY_INLINE Vector load(const T* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector, class T>
MAMDEPLOY_INLINE void store(T* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

MAMDEPLOY_INLINE Floats splat(float value) { return value - Floats{}; }

// The 32 bits at `from` in every lane.
template <class Vector>
MAMDEPLOY_INLINE Vector splat_word(const void* from) {
  return (Vector)(Words{} + load<uint32_t>(from));
}

MAMDEPLOY_INLINE Floats abs(Floats a) { return (Floats)((Ints)a & 0x7fffffff); }

// max(value, least) that keeps NaN.
MAMDEPLOY_INLINE Floats at_least(float least, Floats value) { return max(splat(least), value); }

// The first `count` lanes from memory, and `filler` in the others.
MAMDEPLOY_INLINE Floats load_first(const float* from, size_t count, float filler) {
  if (count >= kLanes) return load(from);
  Floats vector = splat(filler);
#if defined(__AVX512F__)
  return _mm512_mask_loadu_ps(vector, (1u << count) - 1, from);
#else
  for (size_t lane = 0; lane < count; ++lane) vector[lane] = from[lane];
  return vector;
#endif
}

MAMDEPLOY_INLINE void store_first(float* to, size_t count, Floats vector) {
  if (count >= kLanes) return store(to, vector);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << count) - 1, vector);
#else
  for (size_t lane = 0; lane < count; ++lane) to[lane] = vector[lane];
#endif
}

// Calls `visit(vector, offset)` over `count` values; a partial last vector is completed with `filler`.
template <class Visit>
MAMDEPLOY_INLINE void for_each_vector(const float* values, size_t count, float filler, Visit visit) {
  size_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) visit(load(values + offset), offset);
  if (offset < count) visit(load_first(values + offset, count - offset, filler), offset);
}

// Lane i of the result is lane `Pattern::source(i)` of a followed by b.
template <class Pattern, class Vector, size_t... kLane>
MAMDEPLOY_INLINE Vector shuffle(Vector a, Vector b, std::index_sequence<kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pattern::source(kLane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pattern::source(kLane)...});
#endif
}

template <class Pattern, class Vector>
MAMDEPLOY_INLINE Vector shuffle(Vector a, Vector b) {
  return shuffle<Pattern>(a, b, std::make_index_sequence<sizeof a / sizeof a[0]>{});
}

// Interleaves the low or high halves of each 16 bytes: one instruction everywhere.
template <class Lane, int kHalf>
struct Zip {
  static constexpr int kRun = 16 / sizeof(Lane), kAll = kVectorBytes / sizeof(Lane);
  static constexpr int source(int lane) {
    return lane / kRun * kRun + (kHalf * kRun + lane % kRun) / 2 + lane % 2 * kAll;
  }
};

template <int kHalf, class Vector>
MAMDEPLOY_INLINE Vector zip(Vector a, Vector b) {
  return shuffle<Zip<decltype(a[0]), kHalf>>(a, b);
}

template <int kDistance>
struct Neighbour {
  static constexpr int source(int lane) { return lane ^ kDistance; }
};

template <int kDistance = kLanes / 2, class Combine>
MAMDEPLOY_INLINE float fold(Floats a, Combine combine) {
  if constexpr (kDistance == 0) {
    return a[0];
  } else {
    return fold<kDistance / 2>(combine(a, shuffle<Neighbour<kDistance>>(a, a)), combine);
  }
}

MAMDEPLOY_INLINE float highest_lane(Floats a) {
  return fold(a, [](Floats b, Floats c) { return max(b, c); });
}

MAMDEPLOY_INLINE float lowest_lane(Floats a) {
  return fold(a, [](Floats b, Floats c) { return min(b, c); });
}

// Loads are what limits a gather, so narrow indices come two at a time.
MAMDEPLOY_INLINE size_t index_at(const uint32_t* indices, size_t lane) { return indices[lane]; }
MAMDEPLOY_INLINE size_t index_at(const uint16_t* indices, size_t lane) {
  const uint32_t two = load<uint32_t>(indices + lane / 2 * 2);
  return lane % 2 ? two >> 16 : two & 0xffff;
}

template <class Index, size_t... kLane>
MAMDEPLOY_INLINE Floats gather(const float* values, const Index* indices, std::index_sequence<kLane...>) {
  return Floats{values[index_at(indices, kLane)]...};
}

// Plain loads: the gather instructions are slower on AMD, and on Intel with current microcode.
template <class Index>
MAMDEPLOY_INLINE Floats gather(const float* values, const Index* indices) {
  return gather(values, indices, std::make_index_sequence<kLanes>{});
}

}  // namespace
}  // namespace mamdeploy
