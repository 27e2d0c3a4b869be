// What surrounds the binary dot product: packing signs, layers with real inputs, pooling and thresholds.
#pragma once

#include "kernels/arguments.h"
#include "kernels/micro/finish.h"

#if defined(MAMDEPLOY_ISA_avx2) || defined(MAMDEPLOY_ISA_avx512bw)
#include "kernels/micro/binary_lookup.h"
#else
#include "kernels/micro/binary_popcount.h"
#endif

namespace mamdeploy {
namespace {

// Signs come from comparing, not from the sign bit: -0 is a zero, and NaN is negative.
template <bool kZeroIsPositive, class T>
MAMDEPLOY_INLINE bool is_positive(T value) {
  return kZeroIsPositive ? value >= 0 : value > 0;
}

template <bool kZeroIsPositive>
MAMDEPLOY_INLINE uint32_t pack_word(const float* x) {
  uint32_t word = 0;
  MAMDEPLOY_UNROLL
  for (size_t i = 0; i < 32; i += kLanes) {
    word |= (kZeroIsPositive ? at_least_bits(load(x + i), Floats{}) : greater_bits(load(x + i), Floats{})) << i;
  }
  return word;
}

template <bool kZeroIsPositive>
MAMDEPLOY_INLINE uint32_t pack_word(const int8_t* x) {
  using Sixteen = int8_t __attribute__((vector_size(16)));
  uint32_t word = 0;
  MAMDEPLOY_UNROLL
  for (size_t i = 0; i < 32; i += 16) {
    const Sixteen positive = load<Sixteen>(x + i) > static_cast<int8_t>(kZeroIsPositive ? -1 : 0);
#if defined(MAMDEPLOY_ISA_neon)
    const uint8x16_t bits = (uint8x16_t)positive & uint8x16_t{1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    word |= static_cast<uint32_t>(vaddv_u8(vget_low_u8(bits)) | vaddv_u8(vget_high_u8(bits)) << 8) << i;
#else
    word |= static_cast<uint32_t>(_mm_movemask_epi8((__m128i)positive)) << i;
#endif
  }
  return word;
}

template <class T, bool kZeroIsPositive>
void pack_channels_last(const void* image, size_t pixels, size_t channels, uint32_t* to, size_t stride) {
  const T* x = static_cast<const T*>(image);
  for (size_t pixel = 0; pixel < pixels; ++pixel, x += channels, to += stride) {
    for (size_t word = 0; word < channels / 32; ++word) to[word] = pack_word<kZeroIsPositive>(x + 32 * word);
    const size_t spare = channels % 32;
    if (spare == 0) continue;
    uint32_t last = 0;
    if ((pixels - pixel) * channels >= channels - spare + 32) {
      last = pack_word<kZeroIsPositive>(x + channels - spare) & ((1u << spare) - 1);
    } else {
      for (size_t i = 0; i < spare; ++i) last |= uint32_t{is_positive<kZeroIsPositive>(x[channels - spare + i])} << i;
    }
    to[channels / 32] = last;
  }
}

template <class T, bool kZeroIsPositive>
void pack_channels_first(const void* image, size_t pixels, size_t channels, uint32_t* to, size_t stride) {
  constexpr size_t kRun = 256;
  for (size_t first = 0; first < pixels; first += kRun) {
    const size_t count = lesser(kRun, pixels - first);
    for (size_t base = 0; base < channels; base += 32) {
      uint32_t words[kRun] = {};
      for (size_t bit = 0; bit < lesser<size_t>(32, channels - base); ++bit) {
        const T* plane = static_cast<const T*>(image) + (base + bit) * pixels + first;
        const uint32_t mask = 1u << bit;
        for (size_t i = 0; i < count; ++i) words[i] |= is_positive<kZeroIsPositive>(plane[i]) ? mask : 0;
      }
      for (size_t i = 0; i < count; ++i) to[(first + i) * stride + base / 32] = words[i];
    }
  }
}

// Sums of real inputs under weights of ±1, held as floats. In a depthwise layer each lane has its own input.
template <size_t kRows, size_t kVectors, bool kDepthwise>
MAMDEPLOY_INLINE void sum_patches(const float* weights, const RealPatches& patches, size_t first, size_t shift,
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
        const Floats x = kDepthwise ? load(origins[row] + offset + v * kLanes) : splat(origins[row][offset]);
        sums[row][v] = multiply_add(x, load(weights + ((v / 2 * taps + tap) * 2 + v % 2) * kLanes), sums[row][v]);
      }
    }
  }
  MAMDEPLOY_UNROLL
  for (size_t i = 0; i < kRows * kVectors; ++i) {
    store(to + (first + i / kVectors) * kBinaryChunk + i % kVectors * kLanes, sums[i / kVectors][i % kVectors]);
  }
}

template <bool kDepthwise>
void real_chunk(const float* weights, size_t neurons, const RealPatches& patches, size_t shift, float* to) {
  constexpr size_t kRows = 6, kPanel = 2 * kLanes;
  const size_t whole = patches.count / kRows * kRows;
  const auto shift_of = [&](size_t neuron) { return shift + (kDepthwise ? neuron : 0); };
  for (size_t neuron = 0; neuron < neurons; neuron += kPanel) {
    for (size_t row = 0; row < whole; row += kRows) {
      sum_patches<kRows, 2, kDepthwise>(weights + neuron * patches.taps, patches, row, shift_of(neuron), to + neuron);
    }
  }
  // A lone row takes four panels at once, or each sum would wait for the last.
  for (size_t neuron = 0; neuron < neurons;) {
    const bool wide = neuron + 3 * kPanel < neurons;
    for (size_t row = whole; row < patches.count; ++row) {
      const float* panel = weights + neuron * patches.taps;
      if (wide) {
        sum_patches<1, 8, kDepthwise>(panel, patches, row, shift_of(neuron), to + neuron);
      } else {
        sum_patches<1, 2, kDepthwise>(panel, patches, row, shift_of(neuron), to + neuron);
      }
    }
    neuron += wide ? 4 * kPanel : kPanel;
  }
}

inline void add_scaled(const float* values, float factor, size_t count, float* to) {
  for (size_t i = 0; i < count; i += kLanes) store(to + i, multiply_add(load(values + i), splat(factor), load(to + i)));
}

template <bool kThreshold, size_t kSize>
MAMDEPLOY_INLINE void finish_windows(const BinaryOutput& output, const float* sums, const PoolWindow* windows,
                                     size_t count, size_t row_stride, void* y, size_t y_stride) {
  const float *scale = output.scale, *offset = output.offset;
  const size_t neurons = output.neurons;
  for (size_t index = 0; index < count; ++index) {
    const float* corner = sums + windows[index].first * kBinaryChunk;
    const size_t height = kSize ? kSize : windows[index].height, width = kSize ? kSize : windows[index].width;
    in_vectors(neurons, [&](size_t i, size_t n) MAMDEPLOY_INLINE_LAMBDA {
      Floats highest = load(corner + i);
      for (size_t row = 0; row < height; ++row) {
        for (size_t column = row == 0; column < width; ++column) {
          highest = max(highest, load(corner + (row * row_stride + column) * kBinaryChunk + i));
        }
      }
      if constexpr (kThreshold) {
        // The bytes of +1 and -1 differ by 0xfe.
        const Ints negative = (highest >= load(offset + i)) == (load(scale + i) < 0.0f);
        const Bytes bytes = low_bytes((negative & 0xfe) | 1);
        std::memcpy(static_cast<int8_t*>(y) + index * y_stride + i, &bytes, n);
      } else {
        store_first(static_cast<float*>(y) + index * y_stride + i, n, highest * load(scale + i) + load(offset + i));
      }
    });
  }
}

template <bool kThreshold>
void finish_binary(const BinaryOutput& output, const float* sums, const PoolWindow* windows, size_t count,
                   size_t row_stride, void* y, size_t y_stride) {
  if (output.square_pool == 1)
    return finish_windows<kThreshold, 1>(output, sums, windows, count, row_stride, y, y_stride);
  if (output.square_pool == 2)
    return finish_windows<kThreshold, 2>(output, sums, windows, count, row_stride, y, y_stride);
  finish_windows<kThreshold, 0>(output, sums, windows, count, row_stride, y, y_stride);
}

inline void max_bytes(const int8_t* __restrict x, size_t count, int8_t* __restrict to) {
  for (size_t i = 0; i < count; ++i) to[i] = greater(to[i], x[i]);
}

template <class T>
constexpr void add_packers(BinaryKernels& kernels, bool int8) {
  kernels.pack[int8][false][false] = pack_channels_first<T, false>;
  kernels.pack[int8][false][true] = pack_channels_first<T, true>;
  kernels.pack[int8][true][false] = pack_channels_last<T, false>;
  kernels.pack[int8][true][true] = pack_channels_last<T, true>;
}

constexpr BinaryKernels binary_kernels() {
  BinaryKernels kernels{};
  add_packers<float>(kernels, false);
  add_packers<int8_t>(kernels, true);
  kernels.panel_neurons = kBinaryPanel;
  kernels.bytes = binary_bytes;
  kernels.place_neuron = place_binary_neuron;
  kernels.prepare_rows = prepare_binary_rows;
  kernels.panel = binary_panel;
  kernels.real_chunk[false] = real_chunk<false>;
  kernels.real_chunk[true] = real_chunk<true>;
  kernels.add_scaled = add_scaled;
  kernels.finish[false] = finish_binary<false>;
  kernels.finish[true] = finish_binary<true>;
  kernels.max_bytes = max_bytes;
  return kernels;
}

}  // namespace
}  // namespace mamdeploy
