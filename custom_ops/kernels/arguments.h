// What layers pass to microkernels: pointers and sizes only.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mamdeploy {

// A tile of neurons spans this many vectors, and a block of samples at most as many: with max and min that makes
// eight accumulators, which fit the registers of every instruction set.
constexpr size_t kTileVectors = 4;
constexpr size_t kWidestBlock = 32;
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
  float smallest;  // The least magnitude that is not zero.
  float squares;   // Their sum, roughly.
  bool has_zero, finite;
};

// The MAM op's constants, as the model stores them.
struct MamParameters {
  const float* weight;  // [neurons][inputs]
  const float *bias, *max_start, *min_start;
  size_t neurons, inputs;
  float least_output;  // 0 for a fused ReLU, else -inf.
};

// One tile of neurons, with neurons in the vector lanes. Lanes past the layer's last neuron hold zeros.
struct MamTile {
  const float* weight;       // [inputs][tile]
  const float* next_weight;  // The next tile's, to prefetch; null if there is none, or the layer fits the cache.
  const float *bias, *max_start, *min_start;
  float least_output;
  // Each neuron's few largest weights, and the range of its others widened to include 0.
  const float* head_weight;    // [heads][tile]
  const uint32_t* head_index;  // [heads][tile]
  size_t heads;
  const float *rest_highest, *rest_lowest;
  size_t neurons;
  // Neurons whose weights have one sign and whose starting values do not reach 0. On inputs of one sign their
  // smallest product wins, which no bound covers.
  size_t one_signed;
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
  const Entry* const* top;  // Those of sample s lie from top[s] up to top[s + 1].
  const float *rest_highest, *rest_lowest;
  const SampleSummary* summaries;
};

}  // namespace mamdeploy
