#include "kernels/mam_product.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "kernels/batches.h"
#include "kernels/ranking.h"

namespace mamdeploy {
namespace {

// Blocks in a batch, for the narrowest vectors.
constexpr size_t kMostBlocks = kBatch / (4 * kTileVectors);

// Below this many samples, too many lanes would idle, and samples run one by one.
size_t fewest_in_lanes(const KernelTable& kernels) { return kernels.lanes / 2 + 2; }

// A MAM layer gives NaN in every output of a sample that holds NaN or infinity.
void poison_non_finite(const SampleSummary* summaries, size_t samples, size_t neurons, float* y) {
  for (size_t sample = 0; sample < samples; ++sample) {
    if (!summaries[sample].finite) std::fill_n(y + sample * neurons, neurons, NAN);
  }
}

// Inputs beyond this many times a sample's root mean square meet every weight. That gives sparse samples,
// whose neurons walk longest, the most help. Longer rows have larger winners, so they need fewer such inputs.
float top_factor(size_t inputs) { return inputs < 48 ? INFINITY : std::log2(static_cast<float>(inputs)) / 4.6f; }

float largest_magnitude(const SampleSummary& sample) { return std::max(sample.highest, -sample.lowest); }

// A sample with a tail on both sides lacks the zeros that keep a ReLU's root mean square low, so its floor is lowered.
// Shorter rows gain nothing from that, and in longer ones each further input misses the cache.
float top_floor(const SampleSummary& sample, size_t inputs, float factor) {
  const float typical = std::sqrt(sample.squares / inputs);
  const bool has_two_tails = std::min(sample.highest, -sample.lowest) > 2 * typical;
  return std::min(largest_magnitude(sample),
                  (has_two_tails && inputs >= 128 && inputs <= 4096 ? factor - 0.4f : factor) * typical);
}

bool one_signed(const SampleSummary& sample) { return sample.lowest > 0 || sample.highest < 0; }

}  // namespace

MamProduct::MamProduct(const KernelTable& kernels, const MamParameters& parameters, bool pack)
    : kernels_(kernels), parameters_(parameters) {
  if (!pack) return;
  if (!kernels.all_finite(parameters.weight, parameters.neurons * parameters.inputs)) {
    throw std::invalid_argument("its weights hold NaN or infinity");
  }
  // With fewer neurons, ranking a sample costs more than all of its products.
  if (2 * parameters.neurons >= kernels.tile()) packed_.emplace(kernels, parameters);
}

size_t MamProduct::products_per_tile() const { return kernels_.tile() * parameters_.inputs / (packed_ ? 4 : 1); }

void MamProduct::run(const float* x, size_t samples, float* y, const Threads& threads) const {
  const size_t products = parameters_.neurons * parameters_.inputs / 8;
  for_each_batch(samples, products, threads, [&](size_t first, size_t count, const Threads& inner) {
    const float* batch_x = x + first * parameters_.inputs;
    float* batch_y = y + first * parameters_.neurons;
    if (count >= fewest_in_lanes(kernels_)) {
      run_in_lanes(batch_x, count, batch_y, inner);
    } else {
      run_singly(batch_x, count, batch_y, inner);
    }
  });
}

void MamProduct::run_singly(const float* x, size_t samples, float* y, const Threads& threads) const {
  const size_t inputs = parameters_.inputs, neurons = parameters_.neurons, width = kernels_.tile();
  SampleSummary summaries[kBatch];
  Ranking rankings[kBatch];
  thread_local Buffer<Entry> scratch;
  Entry* const nonzero = packed_ ? scratch.reserve((samples + 1) * ranking_size(inputs)) : nullptr;
  for (size_t sample = 0; sample < samples; ++sample) {
    summaries[sample] = kernels_.summarize(x + sample * inputs, inputs);
    if (!packed_ || !summaries[sample].finite) continue;
    const size_t count = kernels_.collect(x + sample * inputs, inputs, 0.0f, nonzero);
    rankings[sample] = rank(nonzero, count, summaries[sample].smallest, largest_magnitude(summaries[sample]),
                            nonzero + (sample + 1) * ranking_size(inputs));
  }
  threads.for_each(divide_up(neurons, width), samples * products_per_tile(), [&](size_t tile) {
    const size_t first = tile * width;
    for (size_t sample = 0; sample < samples; ++sample) {
      if (!summaries[sample].finite) continue;
      const float* row = x + sample * inputs;
      float* result = y + sample * neurons;
      if (packed_ && !(packed_->tile(tile).one_signed > 0 && one_signed(summaries[sample]))) {
        kernels_.mam_tile(packed_->tile(tile), row, summaries[sample], rankings[sample], result + first);
      } else {
        kernels_.mam_rows(parameters_, first, std::min(width, neurons - first), row, result);
      }
    }
  });
  poison_non_finite(summaries, samples, neurons, y);
}

void MamProduct::run_in_lanes(const float* x, size_t samples, float* y, const Threads& threads) const {
  const size_t inputs = parameters_.inputs, neurons = parameters_.neurons, width = kernels_.tile();
  const size_t block_size = kernels_.block(), block_count = divide_up(samples, block_size);
  const float factor = top_factor(inputs);
  thread_local Buffer<float> lane_scratch;
  thread_local Buffer<Entry> top_scratch;
  float* const lanes = lane_scratch.reserve(round_up(samples, kernels_.lanes) * inputs);
  Entry* const top_entries = top_scratch.reserve(packed_ ? samples * inputs : 0);
  SampleSummary summaries[kBatch];
  const Entry* tops[kMostBlocks][kWidestBlock + 1];
  float rest_highest[kBatch] = {}, rest_lowest[kBatch] = {};
  SampleBlock blocks[kMostBlocks];

  threads.for_each(block_count, 8 * block_size * inputs, [&](size_t index) {
    const size_t first = index * block_size, count = std::min(block_size, samples - first);
    const size_t vectors = move_to_lanes(kernels_, x + first * inputs, count, inputs, lanes + first * inputs);
    Entry* top = packed_ ? top_entries + first * inputs : nullptr;
    bool has_negative = false;
    for (size_t sample = first; sample < first + count; ++sample) {
      const float* row = x + sample * inputs;
      const SampleSummary& summary = summaries[sample] = kernels_.summarize(row, inputs);
      tops[index][sample - first] = top;
      if (!packed_ || !summary.finite) continue;
      const float floor = top_floor(summary, inputs, factor);
      if (floor < largest_magnitude(summary)) top += kernels_.collect(row, inputs, floor, top);
      rest_highest[sample] = std::clamp(summary.highest, 0.0f, floor);
      rest_lowest[sample] = std::clamp(summary.lowest, -floor, 0.0f);
      has_negative |= summary.lowest < 0;
    }
    tops[index][count] = top;
    blocks[index] = {
        lanes + first * inputs, count, vectors, has_negative, tops[index], rest_highest + first, rest_lowest + first,
        summaries + first};
  });
  threads.for_each(divide_up(neurons, width), samples * products_per_tile() / 2, [&](size_t tile) {
    for (size_t index = 0; index < block_count; ++index) {
      const SampleBlock& block = blocks[index];
      const MamTile* packed = packed_ ? &packed_->tile(tile) : nullptr;
      if (packed && packed->one_signed == packed->neurons &&
          std::any_of(block.summaries, block.summaries + block.samples, one_signed)) {
        packed = nullptr;
      }
      const MamNeuron* ranked = packed ? &packed_->neuron(tile * width) : nullptr;
      kernels_.mam_block(parameters_, tile * width, packed, ranked, block, y + index * block_size * neurons);
    }
  });
  poison_non_finite(summaries, samples, neurons, y);
}

}  // namespace mamdeploy
