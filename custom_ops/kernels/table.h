// The microkernels of one instruction set, and the choice among instruction sets.
#pragma once

#include <vector>

#include "kernels/arguments.h"

namespace mamdeploy {

struct KernelTable {
  const char* name;
  size_t lanes;

  void (*transpose)(const float* from, size_t from_stride, size_t rows, size_t columns, float* to, size_t to_stride);

  SampleSummary (*summarize)(const float* x, size_t count);
  // Writes the inputs whose magnitude exceeds `floor`, and returns their number.
  size_t (*collect)(const float* x, size_t count, float floor, Entry* to);

  void (*mam_rows)(const MamParameters&, size_t first_neuron, size_t neurons, const float* x, float* y);
  void (*mam_tile)(const MamTile&, const float* x, const SampleSummary&, const Ranking& inputs, float* y);
  // One tile's neurons on one block. Without `tile` and `ranked`, by brute force.
  void (*mam_block)(const MamParameters&, size_t first_neuron, const MamTile* tile, const MamNeuron* ranked,
                    const SampleBlock&, float* y);

  void (*sign)(const float* x, size_t count, bool zero_is_positive, float* y);

  size_t tile() const { return kTileVectors * lanes; }
  // A block waits for its slowest sample, so it stays narrow even where vectors are wide.
  size_t block() const { return tile() < kWidestBlock ? tile() : kWidestBlock; }
};

// The tables that this CPU can run, fastest first.
std::vector<const KernelTable*> supported_tables();

// The table that MAMDEPLOY_ISA names, else the fastest. Throws if this CPU cannot run the one named.
const KernelTable& choose_table();

}  // namespace mamdeploy
