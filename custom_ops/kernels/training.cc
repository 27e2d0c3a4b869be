// Weights change at every step, so they are not ranked as for inference: one pass picks each neuron's few large
// ones, its heads, and they meet every input. Then each sample's inputs meet every weight, in bands of falling
// magnitude, until no product that is left can win or tie. Heads and bands are in the order of their indices,
// which makes finding the first winner a single comparison.
#include "kernels/training.h"

#include <cmath>
#include <cstring>
#include <stdexcept>

#include "kernels/memory.h"

namespace mamdeploy {
namespace {

// Weights are packed once for this many samples, which bounds the scratch memory.
constexpr size_t kSamplesAtOnce = 256;
// Heads exceed this many times their row's root mean square: 2% of normal weights, and all of a pruned row's.
constexpr float kHeadFactor = 2.3f;
// Magnitudes fall into sixteenths of an octave below the largest.
constexpr uint32_t kBucketBits = 19, kBuckets = 128;
// Starting a band costs about as much as eight of its entries.
constexpr uint32_t kSmallestBand = 24;
// A cache line of each sample's gradients and winners.
constexpr size_t kScatteredNeurons = 16;

uint32_t magnitude_bits(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits & 0x7fffffff;
}

float from_bits(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Every zero gives the product 0, so only the first can win.
Entry first_zero(const float* values, size_t count) {
  return {0.0f, static_cast<uint32_t>(std::find(values, values + count, 0.0f) - values)};
}

// A counting sort into bands, each about half as long as all before it. `to` has room for `inputs` entries.
void sort_into_bands(const KernelTable& kernels, const float* x, size_t inputs, Entry* to, BandedSample& sample) {
  const SampleSummary summary = kernels.summarize(x, inputs);
  sample.entries = to;
  sample.bands = 0;
  sample.poison = summary.finite ? 0.0f : NAN;
  if (!summary.finite) return;

  thread_local Buffer<Entry> scratch;
  Entry* const nonzero = scratch.reserve(inputs);
  const uint32_t count = kernels.collect(x, inputs, 0.0f, nonzero);
  const uint32_t largest = magnitude_bits(std::max(summary.highest, -summary.lowest));
  const auto bucket_of = [&](const Entry& entry) {
    return std::min((largest - magnitude_bits(entry.value)) >> kBucketBits, kBuckets - 1);
  };
  uint32_t sizes[kBuckets] = {}, next[kMostBands];
  uint8_t band_of[kBuckets];
  for (uint32_t i = 0; i < count; ++i) ++sizes[bucket_of(nonzero[i])];
  for (uint32_t bucket = 0, placed = 0, enough = 0; placed < count; placed += sizes[bucket++]) {
    if (sizes[bucket] == 0) continue;
    if (placed >= enough && sample.bands < kMostBands - 1) {
      sample.bound[sample.bands] = from_bits(largest - (bucket << kBucketBits));
      next[sample.bands++] = placed;
      enough = placed + std::max(kSmallestBand, placed / 2);
    }
    band_of[bucket] = sample.bands - 1;
  }
  for (uint32_t i = 0; i < count; ++i) to[next[band_of[bucket_of(nonzero[i])]]++] = nonzero[i];
  std::copy_n(next, sample.bands, sample.end);
  if (summary.has_zero) {
    to[count] = first_zero(x, inputs);
    sample.bound[sample.bands] = 0;
    sample.end[sample.bands++] = count + 1;
  }
}

// Up to `width` rows as [inputs][width], completed with zeros.
void interleave(const KernelTable& kernels, const float* rows, size_t count, size_t inputs, float* to) {
  const size_t width = kernels.contest();
  if (count < width) std::fill_n(to, inputs * width, 0.0f);
  kernels.transpose(rows, inputs, count, inputs, to, width);
}

// The tile lies in the calling thread's scratch memory.
ContestTile pack_tile(const KernelTable& kernels, const float* weight, size_t neurons, size_t inputs) {
  const size_t width = kernels.contest();
  thread_local Buffer<float> weight_scratch;
  thread_local Buffer<Entry> head_scratch;
  ContestTile tile;
  tile.neurons = neurons;
  Entry* head = head_scratch.reserve(neurons * inputs);
  for (size_t neuron = 0; neuron < width; ++neuron) {
    Entry* const first_head = head;
    tile.heads[neuron] = first_head;
    tile.rest[neuron] = tile.poison[neuron] = NAN;
    if (neuron >= neurons) continue;
    const float* row = weight + neuron * inputs;
    const SampleSummary summary = kernels.summarize(row, inputs);
    if (!summary.finite) continue;
    tile.poison[neuron] = 0;
    const float largest = std::max(summary.highest, -summary.lowest);
    const float floor = std::min(largest, kHeadFactor * std::sqrt(summary.squares / inputs));
    if (floor < largest) head += kernels.collect(row, inputs, floor, head);
    if (summary.smallest <= floor) {
      tile.rest[neuron] = floor;
    } else if (summary.has_zero) {
      const Entry zero = first_zero(row, inputs);
      // All weights before the first zero are heads, so its index is also its place.
      Entry* place = first_head + zero.index;
      std::copy_backward(place, head, head + 1);
      *place = zero;
      ++head;
    }
  }
  tile.heads[width] = head;
  float* const interleaved = weight_scratch.reserve(inputs * width);
  interleave(kernels, weight, neurons, inputs, interleaved);
  tile.weight = interleaved;
  return tile;
}

// The gradients of y and the winners, each [samples][neurons].
struct Outputs {
  const float* gradient;
  const int32_t *high_at, *low_at;
  size_t neurons, inputs;
};

// Adds the terms of one tile of neurons to the gradient of the weights or of x; `factors` is the other of the two.
// Arguments come by value, or every store would make the compiler load them again.
template <bool kToWeights>
void scatter(Outputs outputs, size_t first_sample, size_t end_sample, size_t first_neuron, const float* factors,
             float* to) {
  const size_t count = std::min(kScatteredNeurons, outputs.neurons - first_neuron), inputs = outputs.inputs;
  for (size_t sample = first_sample; sample < end_sample; ++sample) {
    const size_t first = sample * outputs.neurons + first_neuron;
    const float* source = factors + (kToWeights ? sample : first_neuron) * inputs;
    float* target = to + (kToWeights ? first_neuron : sample) * inputs;
    for (size_t i = 0; i < count; ++i) {
      const size_t high = outputs.high_at[first + i], low = outputs.low_at[first + i];
      const size_t source_row = kToWeights ? 0 : i * inputs, target_row = kToWeights ? i * inputs : 0;
      const float gradient = outputs.gradient[first + i];
      target[target_row + high] += gradient * source[source_row + high];
      target[target_row + low] += gradient * source[source_row + low];
    }
  }
}

}  // namespace

void mam_forward(const KernelTable& kernels, const MamFactors& layer, float* y, int32_t* winners,
                 const Threads& threads) {
  const size_t inputs = layer.inputs, neurons = layer.neurons, width = kernels.contest();
  const size_t most = std::min(layer.samples, kSamplesAtOnce);
  thread_local Buffer<float> lane_scratch;
  thread_local Buffer<Entry> entry_scratch;
  thread_local Buffer<BandedSample> sample_scratch;
  float* const lanes = lane_scratch.reserve(round_up(most, width) * inputs);
  Entry* const entries = entry_scratch.reserve(most * inputs);
  BandedSample* const banded = sample_scratch.reserve(most);

  for (size_t start = 0; start < layer.samples; start += most) {
    const size_t samples = std::min(most, layer.samples - start);
    const float* x = layer.x + start * inputs;
    threads.for_each(divide_up(samples, width), 64 * width * inputs, [&](size_t block) {
      const size_t first = block * width, count = std::min(width, samples - first);
      interleave(kernels, x + first * inputs, count, inputs, lanes + first * inputs);
      for (size_t i = first; i < first + count; ++i) {
        sort_into_bands(kernels, x + i * inputs, inputs, entries + i * inputs, banded[i]);
      }
    });
    threads.for_each(divide_up(neurons, width), (samples / 4 + 8) * width * inputs, [&](size_t index) {
      const size_t neuron = index * width;
      const ContestTile tile =
          pack_tile(kernels, layer.weight + neuron * inputs, std::min(width, neurons - neuron), inputs);
      for (size_t first = 0; first < samples; first += width) {
        const size_t offset = (start + first) * neurons + neuron;
        const ContestResults results{y + offset, winners + offset, winners + layer.samples * neurons + offset, neurons};
        kernels.mam_winners(tile, lanes + first * inputs, banded + first, std::min(width, samples - first), results);
      }
    });
  }
}

void mam_backward(const MamFactors& layer, const int32_t* winners, const float* y_gradient, float* x_gradient,
                  float* weight_gradient, const Threads& threads) {
  const size_t samples = layer.samples, neurons = layer.neurons, inputs = layer.inputs;
  uint32_t out_of_range = 0;
  for (size_t i = 0; i < 2 * samples * neurons; ++i) out_of_range |= uint32_t(winners[i]) >= uint32_t(inputs);
  if (out_of_range) throw std::invalid_argument("a winner is not the index of an input");

  // Each task owns the rows that it adds to, and clears them just before, which brings them into the cache.
  constexpr size_t kSamples = 32, kCostOfWinner = 64;
  const Outputs outputs{y_gradient, winners, winners + samples * neurons, neurons, inputs};
  if (weight_gradient) {
    threads.for_each(divide_up(neurons, kScatteredNeurons), kScatteredNeurons * (kCostOfWinner * samples + inputs),
                     [&](size_t tile) {
                       const size_t first = tile * kScatteredNeurons;
                       std::fill_n(weight_gradient + first * inputs,
                                   std::min(kScatteredNeurons, neurons - first) * inputs, 0.0f);
                       scatter<true>(outputs, 0, samples, first, layer.x, weight_gradient);
                     });
  }
  if (x_gradient) {
    threads.for_each(divide_up(samples, kSamples), kSamples * (kCostOfWinner * neurons + inputs), [&](size_t block) {
      const size_t first = block * kSamples, end = std::min(samples, first + kSamples);
      std::fill(x_gradient + first * inputs, x_gradient + end * inputs, 0.0f);
      for (size_t neuron = 0; neuron < neurons; neuron += kScatteredNeurons) {
        scatter<false>(outputs, first, end, neuron, layer.weight, x_gradient);
      }
    });
  }
}

}  // namespace mamdeploy
