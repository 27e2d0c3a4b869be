#include "kernels/mam_layer.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "kernels/batches.h"
#include "kernels/ranking.h"

namespace mamdeploy {
namespace {

// How many of a sample's largest inputs meet every weight. More of them shorten each neuron's walk.
size_t top_inputs(size_t inputs) { return inputs < 64 ? 0 : static_cast<size_t>(2 * std::sqrt(inputs)); }

float largest_magnitude(const SampleSummary& sample) { return std::max(sample.highest, -sample.lowest); }

}  // namespace

MamLayer::MamLayer(const KernelTable& kernels, const MamParameters& parameters, bool pack)
    : kernels_(kernels), parameters_(parameters) {
  if (!pack) return;
  if (!kernels.summarize(parameters.weight, parameters.neurons * parameters.inputs).finite) {
    throw std::invalid_argument("the weights hold NaN or infinity");
  }
  // With fewer neurons, ranking a sample costs more than all of its products.
  if (2 * parameters.neurons >= kernels.tile()) packed_.emplace(kernels, parameters);
}

size_t MamLayer::products_per_tile() const {
  return kernels_.tile() * parameters_.inputs / (packed_ ? 4 : 1);
}

void MamLayer::run(const float* x, size_t samples, float* y, const Threads& threads) const {
  const size_t products = parameters_.neurons * parameters_.inputs / 8;
  for_each_batch(samples, products, threads, [&](size_t first, size_t count, const Threads& inner) {
    const float* batch_x = x + first * parameters_.inputs;
    float* batch_y = y + first * parameters_.neurons;
    if (4 * count >= 3 * kernels_.lanes) {
      run_in_lanes(batch_x, count, batch_y, inner);
    } else {
      run_singly(batch_x, count, batch_y, inner);
    }
  });
}

void MamLayer::run_singly(const float* x, size_t samples, float* y, const Threads& threads) const {
  const size_t inputs = parameters_.inputs, neurons = parameters_.neurons, width = kernels_.tile();
  SampleSummary summaries[kBatch];
  Ranking rankings[kBatch];
  thread_local Buffer<Entry> scratch;
  Entry* const nonzero = packed_ ? scratch.reserve((samples + 1) * ranking_size(inputs)) : nullptr;
  for (size_t sample = 0; sample < samples; ++sample) {
    summaries[sample] = kernels_.summarize(x + sample * inputs, inputs);
    if (!packed_ || !summaries[sample].finite) continue;
    const size_t count = kernels_.collect(x + sample * inputs, inputs, 0.0f, nonzero);
    rankings[sample] = rank(nonzero, count, nonzero + (sample + 1) * ranking_size(inputs));
  }
  threads.for_each(divide_up(neurons, width), samples * products_per_tile(), [&](size_t tile) {
    const size_t first = tile * width;
    for (size_t sample = 0; sample < samples; ++sample) {
      if (!summaries[sample].finite) continue;
      const float* row = x + sample * inputs;
      float* result = y + sample * neurons;
      if (packed_) {
        kernels_.mam_tile(packed_->tile(tile), row, summaries[sample], rankings[sample], result + first);
      } else {
        kernels_.mam_rows(parameters_, first, std::min(width, neurons - first), row, result);
      }
    }
  });
  poison_non_finite(summaries, samples, neurons, y);
}

void MamLayer::run_in_lanes(const float* x, size_t samples, float* y, const Threads& threads) const {
  const size_t inputs = parameters_.inputs, neurons = parameters_.neurons, width = kernels_.tile();
  const size_t most_top = packed_ ? top_inputs(inputs) : 0, block_count = divide_up(samples, width);
  thread_local Buffer<float> lane_scratch;
  thread_local Buffer<Entry> top_scratch;
  float* const lanes = lane_scratch.reserve(round_up(samples, kernels_.lanes) * inputs);
  Entry* const top = top_scratch.reserve(samples * most_top);
  SampleSummary summaries[kBatch];
  uint32_t top_count[kBatch] = {};
  float rest_highest[kBatch] = {}, rest_lowest[kBatch] = {};
  SampleBlock blocks[kMostBlocks];

  threads.for_each(block_count, 16 * width * inputs, [&](size_t index) {
    const size_t first = index * width, count = std::min(width, samples - first);
    const size_t vectors = move_to_lanes(kernels_, x + first * inputs, count, inputs, lanes + first * inputs);
    bool has_negative = false;
    for (size_t sample = first; sample < first + count; ++sample) {
      const float* row = x + sample * inputs;
      const SampleSummary& summary = summaries[sample] = kernels_.summarize(row, inputs);
      if (!packed_ || !summary.finite) continue;
      float floor = largest_magnitude(summary);
      if (most_top > 0) {
        floor = kernels_.find_floor(row, inputs, floor, most_top);
        top_count[sample] = kernels_.collect(row, inputs, floor, top + sample * most_top);
      }
      rest_highest[sample] = std::clamp(summary.highest, 0.0f, floor);
      rest_lowest[sample] = std::clamp(summary.lowest, -floor, 0.0f);
      has_negative |= summary.lowest < 0;
    }
    blocks[index] = {lanes + first * inputs,
                     count,
                     vectors,
                     has_negative,
                     top + first * most_top,
                     top_count + first,
                     most_top,
                     rest_highest + first,
                     rest_lowest + first,
                     summaries + first};
  });
  threads.for_each(divide_up(neurons, width), samples * products_per_tile() / 2, [&](size_t tile) {
    const MamTile* packed_tile = packed_ ? &packed_->tile(tile) : nullptr;
    const MamNeuron* ranked = packed_ ? &packed_->neuron(tile * width) : nullptr;
    for (size_t index = 0; index < block_count; ++index) {
      kernels_.mam_block(parameters_, tile * width, packed_tile, ranked, blocks[index],
                         y + index * width * neurons);
    }
  });
  poison_non_finite(summaries, samples, neurons, y);
}

}  // namespace mamdeploy
