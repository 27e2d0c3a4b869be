#include "kernels/sparse_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <string>

#include "kernels/memory.h"

namespace mamdeploy {
namespace {

// `value` as the microkernels read it: itself, or the bits of two equal int16.
float lane_word(const LayerDescription& layer, float value) {
  if (!layer.int8()) return value;
  const int16_t pair[2] = {static_cast<int16_t>(value), static_cast<int16_t>(value)};
  std::memcpy(&value, pair, sizeof value);
  return value;
}

// The neurons, sorted by the length of their rows within each run of `run`.
std::vector<uint32_t> by_length(const SparseMatrix& weight, size_t run) {
  const auto& lengths = weight.row_lengths;
  std::vector<uint32_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t first = 0; first < order.size(); first += run) {
    std::stable_sort(order.begin() + first, order.begin() + std::min(first + run, order.size()),
                     [&](uint32_t a, uint32_t b) { return lengths[a] < lengths[b]; });
  }
  return order;
}

// Reads rows as if they were padded to any length.
class PaddedRows {
 public:
  PaddedRows(const LayerDescription& layer, const SparseMatrix& weight)
      : mam_(layer.mam), weight_(weight), offsets_(layer.neurons + 1) {
    std::inclusive_scan(weight.row_lengths.begin(), weight.row_lengths.end(), offsets_.begin() + 1);
  }

  Entry at(size_t neuron, size_t place) const {
    const size_t length = weight_.row_lengths[neuron];
    if (length == 0) return {0.0f, 0};
    // A product may compete twice in a MAM neuron, where a padding of zeros would be wrong for a full row.
    const size_t offset = offsets_[neuron] + std::min(place, length - 1);
    return {place < length || mam_ ? weight_.values[offset] : 0.0f, static_cast<uint32_t>(weight_.columns[offset])};
  }

 private:
  bool mam_;
  const SparseMatrix& weight_;
  std::vector<int32_t> offsets_;
};

template <class Narrow, class Wide>
void put(uint8_t* array, size_t index, bool wide, Wide value) {
  if (wide) {
    reinterpret_cast<Wide*>(array)[index] = value;
  } else {
    reinterpret_cast<Narrow*>(array)[index] = static_cast<Narrow>(value);
  }
}

}  // namespace

void check_matrix(const LayerDescription& layer, const SparseMatrix& weight) {
  const auto& lengths = weight.row_lengths;
  if (std::any_of(lengths.begin(), lengths.end(), [](int32_t length) { return length < 0; }) ||
      std::accumulate(lengths.begin(), lengths.end(), size_t{0}) != weight.values.size()) {
    throw std::invalid_argument("its row lengths do not add up to its " + std::to_string(weight.values.size()) +
                                " values");
  }
  if (weight.values.size() > INT32_MAX) throw std::invalid_argument("it has over 2^31 - 1 values");
  size_t offset = 0;
  for (size_t neuron = 0; neuron < layer.neurons; ++neuron) {
    double magnitudes = 0;
    int32_t previous = -1;
    for (const size_t end = offset + lengths[neuron]; offset < end; ++offset) {
      const int32_t column = weight.columns[offset];
      if (column < 0 || static_cast<size_t>(column) >= layer.inputs) {
        throw std::invalid_argument("the column index " + std::to_string(column) + " is out of range for " +
                                    std::to_string(layer.inputs) + " inputs");
      }
      if (column <= previous) throw std::invalid_argument("its column indices do not rise within each row");
      previous = column;
      magnitudes += std::fabs(weight.values[offset]);
    }
    if (!std::isfinite(magnitudes)) throw std::invalid_argument("its weights hold NaN or infinity");
    if (layer.int8() && !layer.mam) require_no_overflow(layer, neuron, static_cast<int64_t>(magnitudes));
  }
}

RowWeights::RowWeights(const LayerDescription& layer, const SparseMatrix& weight) {
  const PaddedRows padded(layer, weight);
  // Rows point into the entries, which so must never move.
  entries_.reserve(weight.values.size() + layer.neurons * (kSparseGroup - 1));
  rows_.reserve(layer.neurons);
  for (const uint32_t neuron : by_length(weight, kWindow)) {
    const uint32_t count = round_up(weight.row_lengths[neuron], kSparseGroup), place = neuron % kWindow;
    rows_.push_back({entries_.data() + entries_.size(), count, place,
                     layer.mam ? lane_word(layer, layer.max_start[neuron]) : 0,
                     layer.mam ? lane_word(layer, layer.min_start[neuron]) : 0});
    for (size_t i = 0; i < count; ++i) {
      const Entry entry = padded.at(neuron, i);
      entries_.push_back({lane_word(layer, entry.value), entry.index});
    }
  }
}

SliceWeights::SliceWeights(const LayerDescription& layer, const SparseMatrix& weight, size_t lanes)
    : wide_columns_(layer.inputs > 1 << 16),
      max_start_(round_up(layer.neurons, lanes)),
      min_start_(max_start_.size()),
      neurons_(by_length(weight, layer.neurons)) {
  const auto steps_from = [&](size_t first) -> size_t {
    return weight.row_lengths[neurons_[std::min(first + lanes, layer.neurons) - 1]];
  };
  size_t size = 0;
  for (size_t first = 0; first < layer.neurons; first += lanes) size += steps_from(first) * lanes;
  const size_t weight_bytes = layer.int8() ? 1 : 4, column_bytes = wide_columns_ ? 4 : 2;
  uint8_t *weights = weights_.reserve(size * weight_bytes), *columns = columns_.reserve(size * column_bytes);
  neurons_.resize(max_start_.size(), layer.neurons);

  const PaddedRows padded(layer, weight);
  for (size_t first = 0; first < layer.neurons; first += lanes) {
    const size_t steps = steps_from(first);
    slices_.push_back({weights, columns, steps, &max_start_[first], &min_start_[first], &neurons_[first]});
    for (size_t lane = 0; lane < lanes; ++lane) {
      const size_t neuron = std::min<size_t>(neurons_[first + lane], layer.neurons - 1);
      if (layer.mam) {
        max_start_[first + lane] = lane_word(layer, layer.max_start[neuron]);
        min_start_[first + lane] = lane_word(layer, layer.min_start[neuron]);
      }
      for (size_t step = 0; step < steps; ++step) {
        const Entry entry = padded.at(neuron, step);
        put<int8_t>(weights, step * lanes + lane, !layer.int8(), entry.value);
        put<uint16_t>(columns, step * lanes + lane, wide_columns_, entry.index);
      }
    }
    weights += steps * lanes * weight_bytes;
    columns += steps * lanes * column_bytes;
  }
}

}  // namespace mamdeploy
