// What surrounds the binary dot product: packing signs, pooling and thresholds.
#pragma once

#include "kernels/arguments.h"
#include "kernels/micro/binary_real.h"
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

inline void add_scaled(const float* values, float factor, size_t count, float* to) {
  for (size_t i = 0; i < count; i += kLanes) store(to + i, multiply_add(load(values + i), splat(factor), load(to + i)));
}

// Four masks of lanes as one mask of bytes.
MAMDEPLOY_INLINE Chars narrow(Ints a, Ints b, Ints c, Ints d) {
#if defined(MAMDEPLOY_ISA_avx2)
  const __m256i bytes =
      _mm256_packs_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b), _mm256_packs_epi32((__m256i)c, (__m256i)d));
  return (Chars)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#elif defined(MAMDEPLOY_ISA_sse2)
  return (Chars)_mm_packs_epi16(_mm_packs_epi32((__m128i)a, (__m128i)b), _mm_packs_epi32((__m128i)c, (__m128i)d));
#elif defined(MAMDEPLOY_ISA_neon)
  return vuzp1q_s8((Chars)vuzp1q_s16((Shorts)a, (Shorts)b), (Chars)vuzp1q_s16((Shorts)c, (Shorts)d));
#else
  const auto bits = [](Ints mask) -> uint64_t { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); };
  return (Chars)_mm512_movm_epi8(bits(a) | bits(b) << 16 | bits(c) << 32 | bits(d) << 48);
#endif
}

template <bool kThreshold, size_t kSize>
MAMDEPLOY_INLINE void finish_windows(const BinaryOutput& output, const float* sums, const PoolWindow* windows,
                                     size_t count, size_t row_stride, void* y, size_t y_stride) {
  const float *scale = output.scale, *offset = output.offset;
  const int8_t* signs = output.signs;
  const size_t neurons = output.neurons;
  for (size_t index = 0; index < count; ++index) {
    const float* corner = sums + (kSize == 1 ? index : windows[index].first) * kBinaryChunk;
    const size_t height = kSize ? kSize : windows[index].height, width = kSize ? kSize : windows[index].width;
    const auto pooled = [&](size_t i) MAMDEPLOY_INLINE_LAMBDA {
      Floats highest = load(corner + i);
      for (size_t row = 0; row < height; ++row) {
        for (size_t column = row == 0; column < width; ++column) {
          highest = max(highest, load(corner + (row * row_stride + column) * kBinaryChunk + i));
        }
      }
      return highest;
    };
    if constexpr (kThreshold) {
      uint8_t* const to = static_cast<uint8_t*>(y) + index * y_stride;
      const auto reached = [&](size_t i) MAMDEPLOY_INLINE_LAMBDA { return pooled(i) >= load(offset + i); };
      size_t i = 0;
      for (; i + kVectorBytes <= neurons; i += kVectorBytes) {
        const Chars mask = narrow(reached(i), reached(i + kLanes), reached(i + 2 * kLanes), reached(i + 3 * kLanes));
        // The bytes of +1 and -1 differ by -2.
        store(to + i, load<Chars>(signs + i) ^ (~mask & -2));
      }
      in_vectors(neurons - i, [&](size_t past, size_t n) MAMDEPLOY_INLINE_LAMBDA {
        store_first(to + i + past, n, load<Bytes>(signs + i + past) ^ low_bytes(~reached(i + past) & 0xfe));
      });
    } else {
      in_vectors(neurons, [&](size_t i, size_t n) MAMDEPLOY_INLINE_LAMBDA {
        store_first(static_cast<float*>(y) + index * y_stride + i, n, pooled(i) * load(scale + i) + load(offset + i));
      });
    }
  }
}

template <bool kThreshold>
void finish_binary(const BinaryOutput& output, const float* sums, const PoolWindow* windows, size_t count,
                   size_t row_stride, void* y, size_t y_stride) {
  if (windows == nullptr) return finish_windows<kThreshold, 1>(output, sums, windows, count, row_stride, y, y_stride);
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
  kernels.real_chunk[kSharedInputs] = real_chunk<kSharedInputs>;
  kernels.real_chunk[kOwnInputs] = real_chunk<kOwnInputs>;
#if defined(MAMDEPLOY_HAS_TRIPLES)
  kernels.real_chunk[kTriples] = real_chunk<kTriples>;
#endif
  kernels.add_scaled = add_scaled;
  kernels.finish[false] = finish_binary<false>;
  kernels.finish[true] = finish_binary<true>;
  kernels.max_bytes = max_bytes;
  return kernels;
}

}  // namespace
}  // namespace mamdeploy
