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

// What turns accumulators into outputs.
struct Epilogue {
  const void* bias;    // float, or int32 in an int8 layer.
  const float* scale;  // Null in a float layer.
  float least_output;
  int32_t y_zero;  // Negative for float outputs.
};

// a_weight·a + b_weight·b + start. Every partial sum is a whole number that float32 holds.
struct WeightedSum {
  float a_weight, b_weight, start;
};

// The arithmetic of a sparse layer.
enum Arithmetic { kFloatSum, kFloatMam, kInt8Sum, kInt8Mam, kArithmetics };

// Sparse rows and columns are padded to whole groups of this many weights.
constexpr size_t kSparseGroup = 4;
// Neurons that a sparse microkernel takes at once.
constexpr size_t kWindow = 64;

// A neuron's weights, for samples in the vector lanes. In an int8 layer a lane holds two samples as int16, and
// an entry's value and the starting values are the bits of a pair of int16.
struct SparseRow {
  const Entry* entries;
  uint32_t count;
  uint32_t place;  // In its window, whose rows are sorted by length so that their loops are predictable.
  float max_start, min_start;
};

// A vector of neurons with rows of similar length, for one sample at a time. Step s holds each one's weight number s.
struct SparseSlice {
  const void* weights;  // [steps][lanes], float or int8
  const void* columns;  // [steps][lanes], uint16 or uint32
  size_t steps;
  const float *max_start, *min_start;  // [lanes]
  const uint32_t* neurons;             // [lanes]
};

// The accumulators of a window of neurons on a block of samples.
struct WindowSums {
  const float* sums;  // A row for each neuron or for each sample, which is read in whole vectors.
  size_t stride;
  size_t first_neuron, neurons, samples;
};

struct Range {
  float lowest, highest;
};

// A real input is step * (byte - zero).
struct InputGrid {
  float step;
  int32_t zero;
};

// Four weights of a neuron, and where their inputs lie in a block of bytes.
struct Quad {
  uint32_t offsets[4];
  int8_t weights[4];
};

struct QuadRow {
  const Quad* quads;
  uint32_t count;
  uint32_t place;  // As in SparseRow.
  int32_t sum;     // Of the weights.
  float scale;
};

// A binary layer's sums are [position][kBinaryChunk] floats, with room for a multiple of kBinaryRows positions.
constexpr size_t kBinaryChunk = 128, kBinaryRows = 4;

// How a layer with real inputs reads them.
enum RealMode {
  kSharedInputs,
  // Depthwise: each lane has its own input.
  kOwnInputs,
  // A tap is three inputs, as the four sums a ± b ± c. A lane picks its sum and gives it the sign of a's weight.
  kTriples,
  kRealModes
};

// Input `tap` of patch p is origins[p][offsets[tap]].
struct RealPatches {
  const float* const* origins;
  size_t count;
  const size_t* offsets;
  size_t taps;
};

// The positions whose sums compete for one output.
struct PoolWindow {
  size_t first;
  uint32_t height, width;
};

struct BinaryOutput {
  const float *scale, *offset;
  const int8_t* signs;  // The scale again, where it is that of a threshold.
  size_t neurons;
  size_t square_pool;  // The side of every window, or 0 if they vary.
};

// Training keeps indices beside the extremes, so its tiles of neurons and blocks of samples are narrower.
constexpr size_t kContestVectors = 2, kWidestContest = 32, kMostBands = 16;

// A sample's non-zero inputs and its first zero, in bands of falling magnitude. Indices rise within a band.
struct BandedSample {
  const Entry* entries;
  size_t bands;
  uint32_t end[kMostBands];
  // No magnitude in this band or a later one is greater.
  float bound[kMostBands];
  // 0, or NaN if the sample is not finite.
  float poison;
};

struct ContestTile {
  size_t neurons;
  // [inputs][neuron].
  const float* weight;
  // Each neuron's largest weights, by rising index. They end where the next neuron's begin.
  const Entry* heads[kWidestContest + 1];
  // No other weight is greater in magnitude. NaN, which never compares as greater, if no other can win.
  float rest[kWidestContest];
  // 0, or NaN if the neuron is not finite.
  float poison[kWidestContest];
};

// Each is [sample][stride].
struct ContestResults {
  float* y;
  int32_t *high_at, *low_at;
  size_t stride;
};

}  // namespace mamdeploy
