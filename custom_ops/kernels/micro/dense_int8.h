// The dense int8 product: neurons in the vector lanes, and four inputs at a time.
#pragma once

#include "kernels/arguments.h"
#include "simd/quads.h"

namespace mamdeploy {
namespace {

// Sums for two vectors of neurons take up to 16 registers.
constexpr size_t kPanelSamples = kRegisters == 32 ? 8 : kHasByteDot ? 6 : 4;

inline const void* prepare_inputs(const uint8_t* __restrict x, size_t count, void* __restrict scratch) {
  if (kHasByteDot && kInputOffset == 0) return x;
  for (size_t i = 0; i < count; ++i) static_cast<QuadInput*>(scratch)[i] = x[i] - kInputOffset;
  return scratch;
}

template <size_t kVectors, size_t kSamples>
MAMDEPLOY_INLINE void multiply_samples(const int8_t* panel, const QuadInput* x, size_t inputs, float* to) {
  // Few sums take turns with copies of themselves, so that one multiplication need not wait for the last.
  constexpr size_t kSums = kVectors * kSamples, kChains = !kHasByteDot || kSums > 4 ? 1 : kSums > 2 ? 2 : 4;
  Ints sums[kChains][kSums] = {};
  const auto add = [&](size_t input, Ints* chain) MAMDEPLOY_INLINE_LAMBDA {
    Shorts weights[kVectors];
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v, panel += kVectorBytes) weights[v] = load<Shorts>(panel);
    MAMDEPLOY_UNROLL
    for (size_t i = 0; i < kSums; ++i)
      chain[i] = dot_quad(weights[i % kVectors], x + i / kVectors * inputs + input, chain[i]);
  };
  size_t input = 0;
  for (; input + 4 * kChains <= inputs; input += 4 * kChains) {
    MAMDEPLOY_UNROLL
    for (size_t chain = 0; chain < kChains; ++chain) add(input + 4 * chain, sums[chain]);
  }
  for (; input < inputs; input += 4) add(lesser(input, inputs - 4), sums[0]);
  MAMDEPLOY_UNROLL
  for (size_t i = 0; i < kSums; ++i) {
    Words total{};
    MAMDEPLOY_UNROLL
    for (size_t chain = 0; chain < kChains; ++chain) total += (Words)sums[chain][i];
    store(to + i / kVectors * kWindow + i % kVectors * kLanes, total);
  }
}

// Takes as many blocks of kSamples as there are, and the rest as one smaller block.
template <size_t kVectors, size_t kSamples = kPanelSamples>
void int8_panel(const int8_t* panel, const void* prepared, size_t inputs, size_t samples, float* to) {
  const QuadInput* x = static_cast<const QuadInput*>(prepared);
  for (; samples >= kSamples; samples -= kSamples, x += kSamples * inputs, to += kSamples * kWindow) {
    multiply_samples<kVectors, kSamples>(panel, x, inputs, to);
  }
  if constexpr (kSamples > 1) {
    if (samples > 0) int8_panel<kVectors, kSamples - 1>(panel, x, inputs, samples, to);
  }
}

}  // namespace
}  // namespace mamdeploy
