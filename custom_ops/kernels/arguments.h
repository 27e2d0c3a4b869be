// What layers pass to microkernels: pointers and sizes only.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mamdeploy {

// A tile of neurons, and a block of samples, each span this many vectors: with max and min that makes
// eight accumulators, which fit the registers of every instruction set.
constexpr size_t kTileVectors = 4;
// Early exit is tested once a group of this many entries.
constexpr size_t kGroup = 8;

// A weight or an input, with the input's position.
struct Entry {
  float value;
  uint32_t index;
};

// Entries by falling magnitude, in whole groups, followed by one more that bounds all those left out (0 if
// none is). The order is only that of the bits above kUnrankedBits; see `reach`.
struct Ranking {
  const Entry* entries;
  size_t count;
  float largest;  // The exact largest magnitude.
};
constexpr int kUnrankedBits = 19;

struct SampleSummary {
  float highest, lowest;
  bool has_zero, finite;
};

// The MAM op's constants, as the model stores them.
struct MamParameters {
  const float* weight;  // [neurons][inputs]
  const float *bias, *max_start, *min_start;
  size_t neurons, inputs;
};

// One tile of neurons, with neurons in the vector lanes. Lanes past the layer's last neuron hold zeros.
struct MamTile {
  const float* weight;  // [inputs][tile]
  const float *bias, *max_start, *min_start;
  // Each neuron's few largest weights, and the range of its others widened to include 0.
  const float* head_weight;    // [heads][tile]
  const uint32_t* head_index;  // [heads][tile]
  size_t heads;
  const float *rest_highest, *rest_lowest;
  size_t neurons;
};

// A neuron's largest weights of each sign.
struct MamNeuron {
  Ranking positive, negative;
};

// Up to a block of samples, with samples in the vector lanes.
struct SampleBlock {
  const float* lanes;  // [inputs][vectors * lanes]
  size_t samples, vectors;
  bool has_negative;
  // For each sample: its largest inputs, and the range of the others widened to include 0.
  const Entry* top;  // [samples][top_stride]
  const uint32_t* top_count;
  size_t top_stride;
  const float *rest_highest, *rest_lowest;
  const SampleSummary* summaries;
};

}  // namespace mamdeploy
