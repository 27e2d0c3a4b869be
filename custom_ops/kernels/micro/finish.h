// From accumulators to outputs: the bias, ReLU and, in int8 layers, requantisation.
#pragma once

#include "kernels/arguments.h"
#include "simd/transpose.h"

namespace mamdeploy {
namespace {

// Adding 1.5 * 2^23 rounds half to even, and leaves the integer in the low bits.
constexpr float kRounder = 12582912.0f;

// From scaled accumulators to outputs of 0 to 255.
struct Requantizer {
  MAMDEPLOY_INLINE explicit Requantizer(const Epilogue& epilogue)
      : lowest(splat(greater<float>(epilogue.least_output, -epilogue.y_zero))),
        highest(splat(255 - epilogue.y_zero)),
        offset(epilogue.y_zero - (Words)splat(kRounder)) {}

  MAMDEPLOY_INLINE Ints operator()(Floats real) const {
    return (Ints)((Words)(min(max(real, lowest), highest) + kRounder) + offset);
  }

  Floats lowest, highest;
  Words offset;
};

using Bytes = uint8_t __attribute__((vector_size(kLanes)));

// For values of 0 to 255. GCC converts lane by lane, except with AVX-512.
MAMDEPLOY_INLINE Bytes low_bytes(Ints values) {
#if defined(MAMDEPLOY_ISA_avx2)
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values), _mm256_extracti128_si256((__m256i)values, 1));
  return (Bytes)_mm_cvtsi128_si64(_mm_packus_epi16(shorts, shorts));
#elif defined(MAMDEPLOY_ISA_sse2)
  const __m128i shorts = _mm_packs_epi32((__m128i)values, (__m128i)values);
  return (Bytes)_mm_cvtsi128_si32(_mm_packus_epi16(shorts, shorts));
#elif defined(MAMDEPLOY_ISA_neon)
  const Chars shorts = (Chars)vuzp1q_s16((Shorts)values, (Shorts)values);
  return (Bytes)vgetq_lane_s32((Ints)vuzp1q_s8(shorts, shorts), 0);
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

// The first `count` of `bytes`, in pieces of constant size, which need no call.
MAMDEPLOY_INLINE void store_first(uint8_t* to, size_t count, Bytes bytes) {
  if (count >= kLanes) return store(to, bytes);
#if defined(__AVX512F__)
  _mm_mask_storeu_epi8(to, (1u << count) - 1, (__m128i)bytes);
#else
  const uint8_t* from = reinterpret_cast<const uint8_t*>(&bytes);
  MAMDEPLOY_UNROLL
  for (size_t piece = kLanes / 2; piece > 0; piece /= 2) {
    if (count & piece) std::memcpy(to, from, piece), to += piece, from += piece;
  }
#endif
}

// Calls `finish(y, for_neurons)`, with `y` in its own type. `for_neurons(first, n)` gives the function from a vector of
// those neurons' accumulators to their outputs.
template <class Finish>
MAMDEPLOY_INLINE void with_epilogue(const Epilogue& epilogue, void* y, Finish finish) {
  const float *biases = static_cast<const float*>(epilogue.bias), *scales = epilogue.scale;
  const float least = epilogue.least_output;
  if (scales == nullptr) {
    return finish(static_cast<float*>(y), [=](size_t first, size_t n) MAMDEPLOY_INLINE_LAMBDA {
      const Floats bias = load_first(biases + first, n, 0);
      return [=](Floats sums) MAMDEPLOY_INLINE_LAMBDA { return at_least(least, sums + bias); };
    });
  }
  const auto scaled_and = [=](auto last_step) MAMDEPLOY_INLINE_LAMBDA {
    return [=](size_t first, size_t n) MAMDEPLOY_INLINE_LAMBDA {
      const Floats bias = load_first(biases + first, n, 0), scale = load_first(scales + first, n, 0);
      return [=](Floats sums) MAMDEPLOY_INLINE_LAMBDA {
        return last_step(__builtin_convertvector((Ints)((Words)sums + (Words)bias), Floats) * scale);
      };
    };
  };
  if (epilogue.y_zero < 0) {
    return finish(static_cast<float*>(y),
                  scaled_and([=](Floats real) MAMDEPLOY_INLINE_LAMBDA { return at_least(least, real); }));
  }
  const Requantizer requantize(epilogue);
  finish(static_cast<uint8_t*>(y),
         scaled_and([=](Floats real) MAMDEPLOY_INLINE_LAMBDA { return low_bytes(requantize(real)); }));
}

inline void finish_by_sample(const Epilogue& epilogue, const WindowSums& window, void* outputs, size_t y_stride) {
  with_epilogue(epilogue, outputs, [&](auto* y, auto for_neurons) MAMDEPLOY_INLINE_LAMBDA {
    const auto [sums, stride, first, neurons, samples] = window;
    const size_t whole = neurons / kLanes * kLanes;
    const auto last = for_neurons(first + whole, neurons - whole);
    for (size_t sample = 0; sample < samples; ++sample) {
      const float* from = sums + sample * stride;
      auto* to = y + sample * y_stride + first;
      for (size_t i = 0; i < whole; i += kLanes) store(to + i, for_neurons(first + i, kLanes)(load(from + i)));
      if (whole < neurons) store_first(to + whole, neurons - whole, last(load(from + whole)));
    }
  });
}

// Squares go from registers straight to y, so that they push no inputs out of the first-level cache.
inline void finish_by_neuron(const Epilogue& epilogue, const WindowSums& window, void* outputs, size_t y_stride) {
  with_epilogue(epilogue, outputs, [&](auto* y, auto for_neurons) MAMDEPLOY_INLINE_LAMBDA {
    const size_t first = window.first_neuron, stride = window.stride, neurons = window.neurons;
    for (size_t sample = 0; sample < window.samples; sample += kLanes) {
      const float* from = window.sums + sample;
      auto* to = y + sample * y_stride + first;
      const size_t height = window.samples - sample;
      in_vectors(neurons, [=](size_t neuron, size_t n) MAMDEPLOY_INLINE_LAMBDA {
        Floats square[kLanes];
        MAMDEPLOY_UNROLL
        for (size_t i = 0; i < kLanes; ++i) square[i] = i < n ? load(from + (neuron + i) * stride) : Floats{};
        transpose_square(square);
        const auto output = for_neurons(first + neuron, n);
        MAMDEPLOY_UNROLL
        for (size_t i = 0; i < kLanes; ++i) {
          if (i < height) store_first(to + i * y_stride + neuron, n, output(square[i]));
        }
      });
    }
  });
}

}  // namespace
}  // namespace mamdeploy
