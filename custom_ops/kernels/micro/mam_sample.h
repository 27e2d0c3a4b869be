// MAM on one sample at a time.
#pragma once

#include "kernels/micro/extremes.h"

namespace mamdeploy {
namespace {

// Brute force over the weights as the model stores them, with inputs in the vector lanes.
inline void mam_rows(const MamParameters& layer, size_t first_neuron, size_t neurons, const float* x, float* y) {
  for (size_t neuron = first_neuron; neuron < first_neuron + neurons; ++neuron) {
    const float* weight = layer.weight + neuron * layer.inputs;
    float highest = layer.max_start[neuron], lowest = layer.min_start[neuron];
    size_t input = 0;
    if (layer.inputs >= kLanes) {
      Floats high[2] = {splat(highest), splat(highest)}, low[2] = {splat(lowest), splat(lowest)};
      const auto compete = [&](size_t chain, size_t offset) {
        const Floats product = load(weight + offset) * load(x + offset);
        high[chain] = max(high[chain], product);
        low[chain] = min(low[chain], product);
      };
      for (; input + 2 * kLanes <= layer.inputs; input += 2 * kLanes) {
        compete(0, input);
        compete(1, input + kLanes);
      }
      // A product may compete twice, so the last vectors overlap instead of being padded.
      for (; input < layer.inputs; input += kLanes) compete(0, lesser(input, layer.inputs - kLanes));
      highest = highest_lane(max(high[0], high[1]));
      lowest = lowest_lane(min(low[0], low[1]));
    }
    for (; input < layer.inputs; ++input) {
      highest = greater(highest, weight[input] * x[input]);
      lowest = lesser(lowest, weight[input] * x[input]);
    }
    y[neuron] = greater(layer.least_output, (highest + lowest) + layer.bias[neuron]);
  }
}

// Each neuron's largest weights go first; then inputs by falling magnitude, until none can win.
inline void mam_tile(const MamTile& tile, const float* x, const SampleSummary& sample, const Ranking& inputs,
                     float* y) {
  auto extremes = start_tile(tile, sample);
  for (size_t head = 0; head < tile.heads; ++head) {
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kTileVectors; ++v) {
      const size_t offset = head * kTile + v * kLanes;
      const Floats product = load(tile.head_weight + offset) * gather(x, tile.head_index + offset);
      extremes.high[v] = max(extremes.high[v], product);
      extremes.low[v] = min(extremes.low[v], product);
    }
  }

  float highest[kTile], lowest[kTile];
  for (size_t offset = 0; offset < kTile; offset += kLanes) {
    const Floats up = load(tile.rest_highest + offset), down = load(tile.rest_lowest + offset);
    store(highest + offset, sample.lowest < 0 ? max(up, -down) : up);
    store(lowest + offset, sample.lowest < 0 ? min(down, -up) : down);
  }
  for (size_t position = 0; position < inputs.count; position += kGroup) {
    if (!extremes.beatable(reach(inputs.entries[position], inputs.largest), highest, lowest)) break;
    visit_inputs(tile, inputs.entries + position, inputs.entries + position + kGroup, extremes);
  }

  MAMDEPLOY_UNROLL
  for (size_t v = 0; v < kTileVectors; ++v) {
    const size_t offset = v * kLanes;
    if (offset >= tile.neurons) break;
    const Floats result = (extremes.high[v] + extremes.low[v]) + load(tile.bias + offset);
    store_first(y + offset, tile.neurons - offset, at_least(tile.least_output, result));
  }
}

}  // namespace
}  // namespace mamdeploy
