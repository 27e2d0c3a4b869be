// Reading uint8 samples.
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

}  // namespace
}  // namespace mamdeploy
