// The microkernels of one instruction set, and the choice among instruction sets.
#pragma once

#include <vector>

#include "kernels/arguments.h"

namespace mamdeploy {

struct BinaryKernels {
  // By [int8 input][channels last][zero is positive]. Writes the signs of each pixel, `stride` words apart.
  void (*pack[2][2][2])(const void* image, size_t pixels, size_t channels, uint32_t* to, size_t stride);

  // Each instruction set has its own layout for panels of neurons and for rows of inputs. Either takes `bytes` a
  // neuron or row, and is made from plain bits that are followed by zeros.
  size_t panel_neurons;
  size_t (*bytes)(size_t bits);
  void (*place_neuron)(const uint8_t* weights, size_t bits, size_t neuron, uint8_t* panel);
  void (*prepare_rows)(const uint8_t* rows, size_t stride, size_t count, size_t bits, uint8_t* to);
  void (*panel)(const uint8_t* panel, size_t neurons, const uint8_t* rows, size_t count, size_t bits, float* to);

  // Weights are [panel][tap][2 vectors] of ±1; for triples, two vectors of choices follow those of each tap.
  // `first` is the first neuron, and so the first input of a depthwise layer.
  // Triples are null where the CPU cannot pick within a vector.
  void (*real_chunk[kRealModes])(const float* weights, size_t neurons, const RealPatches&, size_t first, float* to);
  // Whole vectors.
  void (*add_scaled)(const float* values, float factor, size_t count, float* to);
  // By [threshold]. Writes the neurons of each window, `y_stride` elements apart. Without windows, each
  // position is its own.
  void (*finish[2])(const BinaryOutput&, const float* sums, const PoolWindow* windows, size_t count, size_t row_stride,
                    void* y, size_t y_stride);
  void (*max_bytes)(const int8_t* x, size_t count, int8_t* to);
};

// Products of uint8 and int8, for which only some CPUs of an instruction set have an instruction.
struct ByteKernels {
  // Writes up to 4 * lanes samples as one vector of bytes for each input, and for those that complete a vector.
  void (*quantize_block)(const float* x, size_t samples, size_t inputs, InputGrid, uint8_t* to);
  // Writes scaled accumulators as [place][4 * lanes].
  void (*quad_rows)(const QuadRow* rows, size_t count, const uint8_t* block, InputGrid, float* to);

  // Gives x less `input_offset` as `panel` reads it: where it lies, or else in `scratch`, at two bytes a value or less.
  const void* (*prepare)(const uint8_t* x, size_t count, void* scratch);
  int input_offset;
  // A panel holds one or two vectors of neurons, as [quad][neuron][4] int8. A quad is four neighbouring inputs, in the
  // order `quad_order`. The last one ends with the row, and so may overlap another. Writes [sample][kWindow].
  void (*panel[2])(const int8_t* panel, const void* x, size_t inputs, size_t samples, float* to);
  uint8_t quad_order[4];
};

struct KernelTable {
  const char* name;
  size_t lanes;

  void (*transpose)(const float* from, size_t from_stride, size_t rows, size_t columns, float* to, size_t to_stride);

  bool (*all_finite)(const float* x, size_t count);
  SampleSummary (*summarize)(const float* x, size_t count);
  // Writes the inputs whose magnitude exceeds `floor`, and returns their number.
  size_t (*collect)(const float* x, size_t count, float floor, Entry* to);

  void (*mam_rows)(const MamParameters&, size_t first_neuron, size_t neurons, const float* x, float* y);
  void (*mam_tile)(const MamTile&, const float* x, const SampleSummary&, const Ranking& inputs, float* y);
  // One tile's neurons on one block. Without `tile` and `ranked`, by brute force.
  void (*mam_block)(const MamParameters&, size_t first_neuron, const MamTile* tile, const MamNeuron* ranked,
                    const SampleBlock&, float* y);
  // One tile's neurons on up to contest() samples, which `lanes` holds as [inputs][contest()].
  void (*mam_winners)(const ContestTile&, const float* lanes, const BandedSample*, size_t count, const ContestResults&);

  // Write a window's outputs into the samples' rows, which start at `y` and are `y_stride` elements apart.
  void (*finish_by_sample)(const Epilogue&, const WindowSums&, void* y, size_t y_stride);
  void (*finish_by_neuron)(const Epilogue&, const WindowSums&, void* y, size_t y_stride);
  // x - x_zero.
  void (*centre_as_float)(const uint8_t* x, size_t count, int x_zero, float* to);
  void (*centre_as_int)(const uint8_t* x, size_t count, int x_zero, int32_t* to);

  // Writes up to 2 * stride samples as [inputs][stride] words: sample s in the low half, s + stride in the high.
  void (*pair_samples)(const uint8_t* x, size_t samples, size_t inputs, int x_zero, float* to, size_t stride);
  // Writes accumulators as [place][sample].
  void (*sparse_rows[kArithmetics][kTileVectors])(const SparseRow* rows, size_t count, const float* lanes, float* to);
  // By [arithmetic][32-bit columns]. Writes accumulators by neuron. In an int8 layer, x is int32.
  void (*sparse_slices[kArithmetics][2])(const SparseSlice* slices, size_t count, const float* x, float* to);

  // Either end is NaN or infinite if a value is.
  Range (*range_with_zero)(const float* x, size_t count);

  // The epilogue has one scale, and no bias.
  void (*add_bytes)(WeightedSum, const Epilogue&, const uint8_t* a, const uint8_t* b, size_t count, uint8_t* y);
  void (*sign)(const float* x, size_t count, bool zero_is_positive, float* y);

  ByteKernels bytes;
  BinaryKernels binary;

  size_t tile() const { return kTileVectors * lanes; }
  size_t contest() const { return kContestVectors * lanes; }
  // A block waits for its slowest sample, so it stays narrow even where vectors are wide.
  size_t block() const { return tile() < kWidestBlock ? tile() : kWidestBlock; }
};

// The tables that this CPU can run, fastest first.
std::vector<const KernelTable*> supported_tables();

// The table that MAMDEPLOY_ISA names, else the fastest. Throws if this CPU cannot run the one named.
const KernelTable& choose_table();

}  // namespace mamdeploy
