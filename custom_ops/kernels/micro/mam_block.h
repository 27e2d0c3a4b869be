// MAM on a block of samples, with early exit from both sides.
//
// A winning product has a large input or a large weight. So each sample's few largest inputs first meet
// every weight, with neurons in the vector lanes. Then each neuron's weights meet every input, by falling
// magnitude and with samples in the lanes, until the next weight times the largest remaining input cannot
// win.
#pragma once

#include "kernels/micro/extremes.h"
#include "simd/transpose.h"

namespace mamdeploy {
namespace {

// The most samples in a block.
constexpr size_t kBlock = kTile < kWidestBlock ? kTile : kWidestBlock;

// Fills `highs` and `lows`, both [neuron][sample], from each sample's largest inputs.
inline void visit_top_inputs(const MamTile& tile, const SampleBlock& block, float* highs, float* lows) {
  alignas(kVectorBytes) float sample_highs[kLanes * kTile], sample_lows[kLanes * kTile];
  for (size_t first = 0; first < block.samples; first += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const size_t sample = first + lane;
      Extremes<kTileVectors> extremes{};
      if (sample < block.samples) {
        extremes = start_tile(tile, block.summaries[sample]);
        visit_inputs(tile, block.top[sample], block.top[sample + 1], extremes);
      }
      extremes.write(sample_highs + lane * kTile, sample_lows + lane * kTile);
    }
    transpose(sample_highs, kTile, kLanes, kTile, highs + first, kBlock);
    transpose(sample_lows, kTile, kLanes, kTile, lows + first, kBlock);
  }
}

// Visits the weights of one sign. False if the ranking ended while the weights left out of it could still
// win.
template <bool kPositive, bool kHigh, bool kLow, size_t kVectors>
MAMDEPLOY_INLINE bool visit_weights(const Ranking& weights, const SampleBlock& block, Extremes<kVectors>& extremes) {
  const float* highest = kPositive ? block.rest_highest : block.rest_lowest;
  const float* lowest = kPositive ? block.rest_lowest : block.rest_highest;
  const float* lanes = block.lanes;
  const Entry *entry = weights.entries, *end = entry + weights.count;
  for (;; entry += kGroup) {
    const float bound = reach(*entry, weights.largest);
    if (!extremes.template beatable<kHigh, kLow>(kPositive ? bound : -bound, highest, lowest)) return true;
    if (entry == end) return bound == 0;
    __builtin_prefetch(entry + 4 * kGroup);
    MAMDEPLOY_UNROLL
    for (size_t k = 0; k < kGroup; ++k) {
      extremes.template compete<kHigh, kLow>(entry[k].value, lanes + entry[k].index * (kVectors * kLanes));
    }
  }
}

template <size_t kVectors>
MAMDEPLOY_INLINE bool exit_early(const MamNeuron& neuron, const SampleBlock& block, Extremes<kVectors>& extremes) {
  if (neuron.positive.count == 0 || neuron.negative.count == 0) {
    // With weights of one sign, products may all have one sign. Then the smallest wins, and no bound holds.
    if (extremes.beatable(0.0f, block.rest_highest, block.rest_lowest)) return false;
  }
  if (block.has_negative) {
    return visit_weights<true, true, true>(neuron.positive, block, extremes) &&
           visit_weights<false, true, true>(neuron.negative, block, extremes);
  }
  // On inputs that are not negative, positive weights can only win the max, and negative ones the min.
  return visit_weights<true, true, false>(neuron.positive, block, extremes) &&
         visit_weights<false, false, true>(neuron.negative, block, extremes);
}

// Completes each neuron's row of `highs` and `lows`, and leaves its results in `highs`.
template <size_t kVectors>
void finish_neurons(const MamParameters& layer, size_t first_neuron, size_t neurons, const MamNeuron* ranked,
                    const SampleBlock& block, float* highs, const float* lows) {
  for (size_t i = 0; i < neurons; ++i) {
    const size_t neuron = first_neuron + i;
    Extremes<kVectors> extremes;
    if (ranked) {
      if (i + 1 < neurons) {
        MAMDEPLOY_UNROLL
        for (size_t group = 0; group < 4; ++group) {
          __builtin_prefetch(ranked[i + 1].positive.entries + group * kGroup);
          __builtin_prefetch(ranked[i + 1].negative.entries + group * kGroup);
        }
      }
      extremes.read(highs + i * kBlock, lows + i * kBlock);
    } else {
      MAMDEPLOY_UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        extremes.high[v] = splat(layer.max_start[neuron]);
        extremes.low[v] = splat(layer.min_start[neuron]);
      }
    }
    if (!ranked || !exit_early(ranked[i], block, extremes)) {
      const float* weight = layer.weight + neuron * layer.inputs;
      for (size_t input = 0; input < layer.inputs; ++input) {
        extremes.compete(weight[input], block.lanes + input * (kVectors * kLanes));
      }
    }
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      store(highs + i * kBlock + v * kLanes,
            at_least(layer.least_output, (extremes.high[v] + extremes.low[v]) + layer.bias[neuron]));
    }
  }
}

inline void mam_block(const MamParameters& layer, size_t first_neuron, const MamTile* tile, const MamNeuron* ranked,
                      const SampleBlock& block, float* y) {
  alignas(kVectorBytes) float highs[kTile * kBlock], lows[kTile * kBlock];
  const size_t neurons = lesser(kTile, layer.neurons - first_neuron);
  if (tile) visit_top_inputs(*tile, block, highs, lows);
  constexpr decltype(&finish_neurons<1>) kByVectors[kTileVectors] = {finish_neurons<1>, finish_neurons<2>,
                                                                     finish_neurons<3>, finish_neurons<4>};
  kByVectors[block.vectors - 1](layer, first_neuron, neurons, ranked, block, highs, lows);
  transpose(highs, kBlock, neurons, block.samples, y + first_neuron, layer.neurons);
}

}  // namespace
}  // namespace mamdeploy
