// Reading uint8 samples, and the dense int8 product.
#pragma once

#include "kernels/arguments.h"
#include "simd/transpose.h"

namespace mamdeploy {
namespace {

template <class T>
void centre(const uint8_t* __restrict x, size_t count, int x_zero, T* __restrict to) {
  for (size_t i = 0; i < count; ++i) to[i] = x[i] - x_zero;
}

// Transposes words of four inputs, so that lane s of rows[i] holds bytes 4i to 4i + 3 of sample `first` + s.
MAMDEPLOY_INLINE void load_byte_square(const uint8_t* x, size_t first, size_t samples, size_t inputs, size_t width,
                                       Floats* rows) {
  MAMDEPLOY_UNROLL
  for (size_t lane = 0; lane < kLanes; ++lane) {
    // Spare lanes repeat the last sample; nothing reads their results.
    const uint8_t* from = x + lesser(first + lane, samples - 1) * inputs;
    if (width == kVectorBytes) {
      rows[lane] = load(from);
    } else {
      uint8_t padded[kVectorBytes] = {};
      std::memcpy(padded, from, width);
      rows[lane] = load(padded);
    }
  }
  transpose_square(rows);
}

inline void pair_samples(const uint8_t* x, size_t samples, size_t inputs, int x_zero, float* to, size_t stride) {
  for (size_t input = 0; input < inputs; input += kVectorBytes) {
    const size_t width = lesser(kVectorBytes, inputs - input);
    for (size_t first = 0; first < stride; first += kLanes) {
      Floats low[kLanes], high[kLanes];
      load_byte_square(x + input, first, samples, inputs, width, low);
      load_byte_square(x + input, first + stride, samples, inputs, width, high);
      for (size_t word = 0; 4 * word < width; ++word) {
        MAMDEPLOY_UNROLL
        for (size_t byte = 0; byte < 4; ++byte) {
          if (4 * word + byte >= width) break;
          const Words pair = ((Words)low[word] >> 8 * byte & 0xff) | ((Words)high[word] >> 8 * byte & 0xff) << 16;
          store(to + (input + 4 * word + byte) * stride + first, (Shorts)pair - static_cast<int16_t>(x_zero));
        }
      }
    }
  }
}

template <size_t kSamples>
MAMDEPLOY_INLINE void multiply_panel(const int8_t* panel, const int16_t* x, size_t pairs, float* to, size_t to_stride) {
  Ints sums[kSamples][2] = {};
  for (size_t pair = 0; pair < pairs; ++pair) {
    const Shorts both = load<Shorts>(panel + pair * kVectorBytes);
    const Shorts weights[2] = {(Shorts)((Words)both << 8) >> 8, both >> 8};
    MAMDEPLOY_UNROLL
    for (size_t sample = 0; sample < kSamples; ++sample) {
      const Shorts inputs = splat_word<Shorts>(x + 2 * (sample * pairs + pair));
      sums[sample][0] = dot_pairs(weights[0], inputs, sums[sample][0]);
      sums[sample][1] = dot_pairs(weights[1], inputs, sums[sample][1]);
    }
  }
  MAMDEPLOY_UNROLL
  for (size_t sample = 0; sample < kSamples; ++sample) {
    store(to + sample * to_stride, sums[sample][0]);
    store(to + sample * to_stride + kLanes, sums[sample][1]);
  }
}

inline void int8_panel(const int8_t* panel, const int16_t* x, size_t pairs, size_t samples, float* to,
                       size_t to_stride) {
  for (; samples >= 4; samples -= 4, x += 8 * pairs, to += 4 * to_stride)
    multiply_panel<4>(panel, x, pairs, to, to_stride);
  if (samples == 3) multiply_panel<3>(panel, x, pairs, to, to_stride);
  if (samples == 2) multiply_panel<2>(panel, x, pairs, to, to_stride);
  if (samples == 1) multiply_panel<1>(panel, x, pairs, to, to_stride);
}

}  // namespace
}  // namespace mamdeploy
