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

// `value` as the row microkernels read it: itself, or the bits of two equal int16.
float lane_word(const LayerDescription& layer, float value) {
  if (!layer.int8()) return value;
  const int16_t pair[2] = {static_cast<int16_t>(value), static_cast<int16_t>(value)};
  std::memcpy(&value, pair, sizeof value);
  return value;
}

template <class Weight>
void fill_columns(const LayerDescription& layer, const SparseMatrix& weight, const ColumnWeights& range, size_t offset,
                  const std::vector<uint32_t>& first_group, std::vector<ColumnGroup<Weight>>& groups) {
  groups.resize(first_group.back());
  // Padding feeds a weight of 0 to spare slots, and to many, or each update would wait for the last.
  const size_t spare = range.slots - ColumnWeights::kSpareSlots;
  for (size_t i = 0; i < groups.size() * kSparseGroup; ++i) {
    groups[i / kSparseGroup].slot[i % kSparseGroup] = spare + i % (ColumnWeights::kSpareSlots - 1);
  }
  std::vector<uint32_t> filled(layer.inputs);
  for (size_t neuron = 0; neuron < range.count; ++neuron) {
    for (const size_t end = offset + weight.row_lengths[range.first + neuron]; offset < end; ++offset) {
      const float value = weight.values[offset];
      const size_t column = weight.columns[offset], place = filled[column]++;
      ColumnGroup<Weight>& group = groups[first_group[column] + place / kSparseGroup];
      group.weight[place % kSparseGroup] = static_cast<Weight>(layer.mam ? std::fabs(value) : value);
      group.slot[place % kSparseGroup] = layer.mam ? 2 * neuron + (value < 0) : neuron;
    }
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
  const auto& lengths = weight.row_lengths;
  std::vector<size_t> offsets(layer.neurons), order(layer.neurons);
  std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), size_t{0});
  std::iota(order.begin(), order.end(), 0);
  for (size_t first = 0; first < layer.neurons; first += kWindow) {
    std::stable_sort(order.begin() + first, order.begin() + std::min(first + kWindow, layer.neurons),
                     [&](size_t a, size_t b) { return lengths[a] < lengths[b]; });
  }
  // Rows point into the entries, which so must never move.
  entries_.reserve(weight.values.size() + layer.neurons * (kSparseGroup - 1));
  rows_.reserve(layer.neurons);
  for (const size_t neuron : order) {
    const size_t length = lengths[neuron], padded = round_up(length, kSparseGroup);
    SparseRow row{entries_.data() + entries_.size(), static_cast<uint32_t>(padded),
                  static_cast<uint32_t>(neuron % kWindow), 0, 0};
    for (size_t i = 0; i < padded; ++i) {
      // A product may compete twice in a MAM neuron, where a padding of zeros would be wrong for a full row.
      const size_t offset = offsets[neuron] + std::min(i, length - 1);
      const float value = i < length || layer.mam ? weight.values[offset] : 0.0f;
      entries_.push_back({lane_word(layer, value), static_cast<uint32_t>(weight.columns[offset])});
    }
    if (layer.mam) {
      row.max_start = lane_word(layer, layer.max_start[neuron]);
      row.min_start = lane_word(layer, layer.min_start[neuron]);
    }
    rows_.push_back(row);
  }
}

ColumnWeights::ColumnWeights(const LayerDescription& layer, const SparseMatrix& weight, size_t first, size_t count,
                             size_t offset)
    : first(first), count(count), slots(count * (layer.mam ? 2 : 1) + kSpareSlots), first_group_(layer.inputs + 1) {
  const auto lengths = weight.row_lengths.begin() + first;
  const size_t end = std::accumulate(lengths, lengths + count, offset);
  for (size_t i = offset; i < end; ++i) ++first_group_[weight.columns[i] + 1];
  for (size_t input = 0; input < layer.inputs; ++input) {
    first_group_[input + 1] = first_group_[input] + divide_up(first_group_[input + 1], kSparseGroup);
  }
  if (layer.int8()) {
    fill_columns(layer, weight, *this, offset, first_group_, int8_groups_);
  } else {
    fill_columns(layer, weight, *this, offset, first_group_, float_groups_);
  }
}

SparseColumns ColumnWeights::columns() const {
  return {int8_groups_.empty() ? static_cast<const void*>(float_groups_.data()) : int8_groups_.data(),
          first_group_.data()};
}

}  // namespace mamdeploy
