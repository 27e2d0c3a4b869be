// A sparse layer's weights, arranged once in rows for a batch and in slices for one sample.
#pragma once

#include "kernels/layer.h"
#include "kernels/memory.h"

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

class SliceWeights {
 public:
  SliceWeights(const LayerDescription& layer, const SparseMatrix& weight, size_t lanes);

  // Spare lanes write to the neuron after the last.
  const std::vector<SparseSlice>& slices() const { return slices_; }
  bool wide_columns() const { return wide_columns_; }

 private:
  bool wide_columns_;
  Buffer<uint8_t> weights_, columns_;
  std::vector<float> max_start_, min_start_;
  std::vector<uint32_t> neurons_;
  std::vector<SparseSlice> slices_;
};

}  // namespace mamdeploy
