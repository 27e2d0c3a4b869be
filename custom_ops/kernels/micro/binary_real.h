// Sums of real inputs under weights of ±1.
#pragma once

#include "kernels/arguments.h"
#include "simd/vector.h"

namespace mamdeploy {
namespace {

// Each lane takes the one of `four` that it chooses. With a multiply-add, that is two operations for three weights.
#if defined(MAMDEPLOY_ISA_avx2)
#define MAMDEPLOY_HAS_TRIPLES
MAMDEPLOY_INLINE Floats pick(const float* four, Floats choices) {
  return _mm256_permutevar_ps((__m256)_mm256_broadcastsi128_si256(load<__m128i>(four)), (__m256i)choices);
}
#elif defined(MAMDEPLOY_ISA_avx512) || defined(MAMDEPLOY_ISA_avx512bw)
#define MAMDEPLOY_HAS_TRIPLES
MAMDEPLOY_INLINE Floats pick(const float* four, Floats choices) {
  return (Floats)_mm512_maskz_permutexvar_epi32(0xffff, (__m512i)choices,
                                                _mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(four)));
}
#endif

template <RealMode kMode>
MAMDEPLOY_INLINE Floats read_input(const float* x, size_t vector, [[maybe_unused]] const float* weights) {
#if defined(MAMDEPLOY_HAS_TRIPLES)
  if constexpr (kMode == kTriples) return pick(x, load(weights + 2 * kLanes));
#endif
  return kMode == kOwnInputs ? load(x + vector * kLanes) : splat(*x);
}

template <RealMode kMode>
constexpr size_t kFloatsPerTap = kMode == kTriples ? 2 : 1;

template <size_t kRows, size_t kVectors, RealMode kMode>
MAMDEPLOY_INLINE void sum_patches(const float* panels, const RealPatches& patches, size_t first, size_t shift,
                                  float* to) {
  const size_t taps = patches.taps;
  const float* origins[kRows];
  MAMDEPLOY_UNROLL
  for (size_t row = 0; row < kRows; ++row) origins[row] = patches.origins[first + row] + shift;
  Floats sums[kRows][kVectors] = {};
  for (size_t tap = 0; tap < taps; ++tap) {
    const size_t offset = patches.offsets[tap];
    MAMDEPLOY_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      MAMDEPLOY_UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        const float* weights = panels + ((v / 2 * taps + tap) * 2 * kFloatsPerTap<kMode> + v % 2) * kLanes;
        sums[row][v] = multiply_add(read_input<kMode>(origins[row] + offset, v, weights), load(weights), sums[row][v]);
      }
    }
  }
  MAMDEPLOY_UNROLL
  for (size_t i = 0; i < kRows * kVectors; ++i) {
    store(to + (first + i / kVectors) * kBinaryChunk + i % kVectors * kLanes, sums[i / kVectors][i % kVectors]);
  }
}

template <RealMode kMode>
void real_chunk(const float* weights, size_t neurons, const RealPatches& shared_patches, size_t first, float* to) {
  // Triples keep their choices in registers too.
  constexpr size_t kRows = kMode == kTriples ? 4 : 6, kPanel = 2 * kLanes;
  // A copy, which stores to `to` cannot change.
  const RealPatches patches = shared_patches;
  const size_t whole = patches.count / kRows * kRows;
  const auto panel_of = [&](size_t neuron) { return weights + neuron * patches.taps * kFloatsPerTap<kMode>; };
  const auto shift_of = [&](size_t neuron) { return kMode == kOwnInputs ? first + neuron : 0; };
  for (size_t neuron = 0; neuron < neurons; neuron += kPanel) {
    for (size_t row = 0; row < whole; row += kRows) {
      sum_patches<kRows, 2, kMode>(panel_of(neuron), patches, row, shift_of(neuron), to + neuron);
    }
  }
  // A lone row takes four panels at once, or each sum would wait for the last.
  for (size_t neuron = 0; neuron < neurons;) {
    const bool wide = neuron + 3 * kPanel < neurons;
    for (size_t row = whole; row < patches.count; ++row) {
      if (wide) {
        sum_patches<1, 8, kMode>(panel_of(neuron), patches, row, shift_of(neuron), to + neuron);
      } else {
        sum_patches<1, 2, kMode>(panel_of(neuron), patches, row, shift_of(neuron), to + neuron);
      }
    }
    neuron += wide ? 4 * kPanel : kPanel;
  }
}

}  // namespace
}  // namespace mamdeploy
