// A sparse layer's weights, arranged once by rows for many samples and by columns for one.
#pragma once

#include "kernels/layer.h"

namespace mamdeploy {

// Throws std::invalid_argument unless `weight` is a whole and finite matrix of the layer's shape.
void check_matrix(const LayerDescription& layer, const SparseMatrix& weight);

class RowWeights {
 public:
  RowWeights(const LayerDescription& layer, const SparseMatrix& weight);

  // The rows of neurons `first` up to `first + kWindow`, in some order.
  const SparseRow* window(size_t first) const { return &rows_[first]; }

 private:
  std::vector<Entry> entries_;
  std::vector<SparseRow> rows_;
};

// The weights of a range of neurons, which one thread can accumulate alone.
class ColumnWeights {
 public:
  // Slots have 16 bits, a MAM neuron takes two, and padding needs some.
  static constexpr size_t kMostNeurons = 1 << 14;
  static constexpr size_t kSpareSlots = 64;

  // The range's weights start at `offset` in `weight`.
  ColumnWeights(const LayerDescription& layer, const SparseMatrix& weight, size_t first, size_t count, size_t offset);

  SparseColumns columns() const;

  size_t first, count, slots;

 private:
  std::vector<uint32_t> first_group_;
  std::vector<ColumnGroup<float>> float_groups_;
  std::vector<ColumnGroup<int16_t>> int8_groups_;
};

}  // namespace mamdeploy
