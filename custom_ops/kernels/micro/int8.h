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

// Four inputs as a multiplication takes them: bytes for VNNI, else int16 in the order 0, 2, 1, 3.
#if defined(MAMDEPLOY_ISA_avx512)
constexpr size_t kQuadWords = 1, kPanelSamples = 8;

MAMDEPLOY_INLINE Ints dot_quads(Shorts weights, const uint32_t* quad, Ints sum) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)splat_word<Words>(quad), (__m512i)weights);
}
#else
constexpr size_t kQuadWords = 2, kPanelSamples = 4;

MAMDEPLOY_INLINE Ints dot_quads(Shorts weights, const uint32_t* quad, Ints sum) {
  sum = dot_pairs((Shorts)((Words)weights << 8) >> 8, splat_word<Shorts>(quad), sum);
  return dot_pairs(weights >> 8, splat_word<Shorts>(quad + 1), sum);
}
#endif

inline void int8_quads(const uint8_t* __restrict x, size_t samples, size_t inputs, uint32_t* __restrict to) {
  const auto put = [](uint32_t* quad, uint32_t four) MAMDEPLOY_INLINE_LAMBDA {
    quad[0] = kQuadWords == 1 ? four : four & 0x00ff00ff;
    if (kQuadWords == 2) quad[1] = four >> 8 & 0x00ff00ff;
  };
  const size_t whole = inputs / 4, quads = (inputs + 3) / 4;
  for (size_t sample = 0; sample < samples; ++sample, x += inputs, to += quads * kQuadWords) {
    for (size_t quad = 0; quad < whole; ++quad) put(to + quad * kQuadWords, load<uint32_t>(x + 4 * quad));
    uint32_t last = 0;
    for (size_t input = 4 * whole; input < inputs; ++input) last |= uint32_t{x[input]} << input % 4 * 8;
    if (whole < quads) put(to + whole * kQuadWords, last);
  }
}

// Takes as many blocks of kSamples as there are, and leaves the rest to smaller blocks.
template <size_t kSamples = kPanelSamples>
void int8_panel(const int8_t* panel, const uint32_t* x, size_t quads, size_t samples, float* to, size_t to_stride) {
  // Few samples take turns between two sums, so that one multiplication need not wait for the last.
  constexpr size_t kChains = 4 * kSamples <= kPanelSamples ? 2 : 1;
  const size_t x_stride = quads * kQuadWords;
  for (; samples >= kSamples; samples -= kSamples, x += kSamples * x_stride, to += kSamples * to_stride) {
    Ints sums[kChains][2 * kSamples] = {};
    const auto add = [&](size_t quad, Ints* chain) MAMDEPLOY_INLINE_LAMBDA {
      const int8_t* weights = panel + 2 * quad * kVectorBytes;
      const Shorts both[2] = {load<Shorts>(weights), load<Shorts>(weights + kVectorBytes)};
      MAMDEPLOY_UNROLL
      for (size_t i = 0; i < 2 * kSamples; ++i) {
        chain[i] = dot_quads(both[i % 2], x + i / 2 * x_stride + quad * kQuadWords, chain[i]);
      }
    };
    size_t quad = 0;
    for (; quad + kChains <= quads; quad += kChains) {
      MAMDEPLOY_UNROLL
      for (size_t chain = 0; chain < kChains; ++chain) add(quad + chain, sums[chain]);
    }
    if (kChains > 1 && quad < quads) add(quad, sums[0]);
    MAMDEPLOY_UNROLL
    for (size_t i = 0; i < 2 * kSamples; ++i) {
      const Words other = kChains > 1 ? (Words)sums[kChains - 1][i] : Words{};
      store(to + i / 2 * to_stride + i % 2 * kLanes, (Words)sums[0][i] + other);
    }
  }
  if constexpr (kSamples > 1) int8_panel<kSamples / 2>(panel, x, quads, samples, to, to_stride);
}

}  // namespace
}  // namespace mamdeploy
