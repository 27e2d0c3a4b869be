#include "kernels/mam_weights.h"

#include <algorithm>
#include <cmath>

#include "kernels/ranking.h"

namespace mamdeploy {
namespace {

// Prefetching pays only for weights that come from main memory.
constexpr size_t kCachedBytes = 6 << 20;

// A gathered product costs about eight packed ones, so only long rows gain from many heads.
size_t heads_per_sign(size_t inputs) { return std::min<size_t>(inputs / 256, 8); }

// Deep enough that trained layers rarely fall back to a whole row.
size_t ranked_per_sign(size_t inputs) { return round_up(std::max<size_t>(384, inputs / 16), kGroup); }

template <class T>
T* zeroed(Buffer<T>& buffer, size_t count) {
  std::fill_n(buffer.reserve(count), count, T{});
  return buffer.data();
}

// Ranks the weights of each sign in a row; its result lasts until the next call.
class RowRanker {
 public:
  explicit RowRanker(size_t inputs)
      : inputs_(inputs), positive_(inputs), negative_(inputs), ranked_(ranking_size(inputs) + kGroup + 1) {}

  MamNeuron rank_row(const float* row, const SampleSummary& summary) {
    size_t positives = 0, negatives = 0;
    for (uint32_t input = 0; input < inputs_; ++input) {
      positive_[positives] = negative_[negatives] = {row[input], input};
      positives += row[input] > 0;
      negatives += row[input] < 0;
    }
    return {
        rank(positive_.data(), positives, summary.smallest, summary.highest, ranked_.data()),
        rank(negative_.data(), negatives, summary.smallest, -summary.lowest, ranked_.data() + ranking_size(positives))};
  }

 private:
  size_t inputs_;
  Buffer<Entry> positive_, negative_, ranked_;
};

float largest_from(const Ranking& ranking, size_t position) {
  float largest = 0;
  for (size_t i = position; i < ranking.count; ++i) {
    const float magnitude = std::fabs(ranking.entries[i].value);
    // The order is rough only within a fraction of an octave.
    if (2 * magnitude < largest) break;
    largest = std::max(largest, magnitude);
  }
  return largest;
}

// Copies the first `depth` entries, and the one that bounds the others, to `next`.
Ranking keep_first(const Ranking& ranking, size_t depth, Entry*& next) {
  const Ranking kept{next, std::min(depth, ranking.count), ranking.largest};
  next = std::copy_n(ranking.entries, kept.count + 1, next);
  return kept;
}

}  // namespace

MamWeights::MamWeights(const KernelTable& kernels, const MamParameters& layer) {
  const size_t width = kernels.tile(), padded = round_up(layer.neurons, width), inputs = layer.inputs;
  const size_t heads = heads_per_sign(inputs), depth = ranked_per_sign(inputs);
  weights_.reserve(padded * inputs);
  float* const bias = zeroed(per_neuron_, 5 * padded);
  float *const max_start = bias + padded, *const min_start = bias + 2 * padded;
  float *const rest_highest = bias + 3 * padded, *const rest_lowest = bias + 4 * padded;
  zeroed(head_weights_, 2 * heads * padded);
  zeroed(head_indices_, 2 * heads * padded);
  Entry* next_ranked = ranked_.reserve(layer.neurons * (std::min(2 * depth, inputs + 2 * kGroup) + 2));
  neurons_.reserve(layer.neurons);
  RowRanker ranker(inputs);

  for (size_t first = 0; first < layer.neurons; first += width) {
    const size_t neurons = std::min(width, layer.neurons - first);
    float* const weight = weights_.data() + first * inputs;
    float* const head_weight = head_weights_.data() + 2 * heads * first;
    uint32_t* const head_index = head_indices_.data() + 2 * heads * first;
    if (neurons < width) std::fill_n(weight, width * inputs, 0.0f);
    kernels.transpose(layer.weight + first * inputs, inputs, neurons, inputs, weight, width);
    const bool prefetch = first + width < layer.neurons && padded * inputs * sizeof(float) > kCachedBytes;
    tiles_.push_back({weight, prefetch ? weight + width * inputs : nullptr, bias + first, max_start + first,
                      min_start + first, layer.least_output, head_weight, head_index, 2 * heads, rest_highest + first,
                      rest_lowest + first, neurons, 0});

    for (size_t neuron = first; neuron < first + neurons; ++neuron) {
      const float* row = layer.weight + neuron * inputs;
      const SampleSummary summary = kernels.summarize(row, inputs);
      const MamNeuron ranked = ranker.rank_row(row, summary);
      bias[neuron] = layer.bias[neuron];
      // Zero weights are not ranked, but their product competes.
      max_start[neuron] = std::max(layer.max_start[neuron], summary.has_zero ? 0.0f : -INFINITY);
      min_start[neuron] = std::min(layer.min_start[neuron], summary.has_zero ? 0.0f : INFINITY);
      tiles_.back().one_signed += (ranked.positive.count == 0 && max_start[neuron] < 0) ||
                                  (ranked.negative.count == 0 && min_start[neuron] > 0);
      rest_highest[neuron] = largest_from(ranked.positive, heads);
      rest_lowest[neuron] = -largest_from(ranked.negative, heads);
      for (size_t head = 0; head < 2 * heads; ++head) {
        const Ranking& side = head < heads ? ranked.positive : ranked.negative;
        const Entry entry = head % heads < side.count ? side.entries[head % heads] : Entry{row[0], 0};
        head_weight[head * width + neuron - first] = entry.value;
        head_index[head * width + neuron - first] = entry.index;
      }
      neurons_.push_back(
          {keep_first(ranked.positive, depth, next_ranked), keep_first(ranked.negative, depth, next_ranked)});
    }
  }
}

}  // namespace mamdeploy
