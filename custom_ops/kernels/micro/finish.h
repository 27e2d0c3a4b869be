// From accumulators to outputs: the bias, ReLU and, in int8 layers, requantisation.
#pragma once

#include "kernels/arguments.h"
#include "simd/transpose.h"

namespace mamdeploy {
namespace {

// Adding 1.5 * 2^23 rounds half to even, and leaves the integer in the low bits.
constexpr float kRounder = 12582912.0f;

using Bytes = uint8_t __attribute__((vector_size(kLanes)));

MAMDEPLOY_INLINE Bytes low_bytes(Ints values) {
#if defined(MAMDEPLOY_ISA_avx2)
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values), _mm256_extracti128_si256((__m256i)values, 1));
  return (Bytes)_mm_cvtsi128_si64(_mm_packus_epi16(shorts, shorts));
#else
  return __builtin_convertvector(values, Bytes);
#endif
}

// Calls `step(offset, n)` for each vector of `count` values, with a constant n for all but a partial last one.
template <class Step>
MAMDEPLOY_INLINE void in_vectors(size_t count, Step step) {
  size_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) step(offset, kLanes);
  if (offset < count) step(offset, count - offset);
}

inline void finish(const Epilogue& epilogue, const float* accumulators, size_t first, size_t count, void* y) {
  const float* bias = static_cast<const float*>(epilogue.bias) + first;
  const float least = epilogue.least_output;
  if (epilogue.scale == nullptr) {
    return in_vectors(count, [=](size_t offset, size_t n) MAMDEPLOY_INLINE_LAMBDA {
      const Floats sum = load_first(accumulators + offset, n, 0) + load_first(bias + offset, n, 0);
      store_first(static_cast<float*>(y) + first + offset, n, at_least(least, sum));
    });
  }
  const float* scale = epilogue.scale + first;
  const auto scaled = [=](size_t offset, size_t n) MAMDEPLOY_INLINE_LAMBDA {
    const Words sum = (Words)load_first(accumulators + offset, n, 0) + (Words)load_first(bias + offset, n, 0);
    return __builtin_convertvector((Ints)sum, Floats) * load_first(scale + offset, n, 0);
  };
  if (epilogue.y_zero < 0) {
    return in_vectors(count, [=](size_t offset, size_t n) MAMDEPLOY_INLINE_LAMBDA {
      store_first(static_cast<float*>(y) + first + offset, n, at_least(least, scaled(offset, n)));
    });
  }
  const Floats rounder = splat(kRounder);
  const Words offset_to_zero = epilogue.y_zero - (Words)rounder;
  const Floats lowest = splat(greater<float>(least, -epilogue.y_zero)), highest = splat(255 - epilogue.y_zero);
  in_vectors(count, [=](size_t offset, size_t n) MAMDEPLOY_INLINE_LAMBDA {
    const Floats clipped = min(max(scaled(offset, n), lowest), highest);
    const Bytes bytes = low_bytes((Ints)((Words)(clipped + rounder) + offset_to_zero));
    uint8_t* const to = static_cast<uint8_t*>(y) + first + offset;
#if defined(__AVX512F__)
    if (n < kLanes) return _mm_mask_storeu_epi8(to, (1u << n) - 1, (__m128i)bytes);
#endif
    std::memcpy(to, &bytes, n);
  });
}

// Squares go from registers straight to y, so that they push no inputs out of the first-level cache.
inline void finish_block(const Epilogue& epilogue, const WindowSums& window, float* y, size_t y_stride) {
  const auto [by_neuron, stride, first, neurons, samples] = window;
  const float* biases = static_cast<const float*>(epilogue.bias) + first;
  const float least = epilogue.least_output;
  for (size_t sample = 0; sample < samples; sample += kLanes) {
    const float* from = by_neuron + sample;
    float* to = y + sample * y_stride + first;
    const size_t height = samples - sample, from_stride = stride;
    in_vectors(neurons, [=](size_t neuron, size_t n) MAMDEPLOY_INLINE_LAMBDA {
      Floats square[kLanes];
      MAMDEPLOY_UNROLL
      for (size_t i = 0; i < kLanes; ++i) square[i] = i < n ? load(from + (neuron + i) * from_stride) : Floats{};
      transpose_square(square);
      const Floats bias = load_first(biases + neuron, n, 0);
      MAMDEPLOY_UNROLL
      for (size_t i = 0; i < kLanes; ++i) {
        if (i < height) store_first(to + i * y_stride + neuron, n, at_least(least, square[i] + bias));
      }
    });
  }
}

}  // namespace
}  // namespace mamdeploy
