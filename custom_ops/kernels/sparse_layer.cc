// Sparse MAM and Gemm layers, in float32 and int8: picks an algorithm by batch size, and spreads the work.
#include "kernels/batches.h"
#include "kernels/sparse_weights.h"

namespace mamdeploy {
namespace {

// A block's inputs are read at random, so they should fit the second-level cache with room to spare.
constexpr size_t kCachedLaneBytes = 256 << 10;
// A float32 Gemm does one operation for each vector that it loads, and so waits for that cache. Its block is halved
// if it then fits the first-level one. Narrower still, loading the weights would cost as much as the inputs.
constexpr size_t kNearLaneBytes = 48 << 10, kNarrowVectors = 2;

// A weight that is not stored is 0, and its product competes.
LayerDescription with_zeros_competing(LayerDescription layer, const SparseMatrix& weight) {
  if (!layer.mam) return layer;
  for (size_t neuron = 0; neuron < layer.neurons; ++neuron) {
    if (static_cast<size_t>(weight.row_lengths[neuron]) == layer.inputs) continue;
    layer.max_start[neuron] = std::max(layer.max_start[neuron], 0.0f);
    layer.min_start[neuron] = std::min(layer.min_start[neuron], 0.0f);
  }
  return layer;
}

class SparseLayer final : public Layer {
 public:
  SparseLayer(const KernelTable& kernels, LayerDescription description, const SparseMatrix& weight)
      : Layer(kernels, with_zeros_competing(std::move(description), weight)),
        arithmetic_(layer_.int8() ? (layer_.mam ? kInt8Mam : kInt8Sum) : (layer_.mam ? kFloatMam : kFloatSum)),
        stored_(weight.values.size()),
        rows_(layer_, weight),
        slices_(layer_, weight, kernels.lanes),
        tables_(supported_tables()) {}

  void run(const void* x, size_t samples, void* y, const Threads& threads) const override {
    const size_t sample_bytes = layer_.inputs * (layer_.int8() ? 1 : sizeof(float));
    const auto input_row = [&](size_t sample) { return static_cast<const char*>(x) + sample * sample_bytes; };
    const auto run_block = [&](size_t first, size_t count, const Threads& inner) {
      if (count >= kFewestInLanes) return run_by_rows(input_row(first), count, output_row(y, first), inner);
      for (size_t i = first; i < first + count; ++i) run_by_slices(input_row(i), output_row(y, i), inner);
    };
    for_each_batch(samples, work(), threads, run_block, block_samples());
  }

 private:
  static constexpr size_t kFewestInLanes = 3;

  size_t work() const { return stored_ + layer_.inputs + layer_.neurons; }
  size_t samples_per_vector(const KernelTable& kernels) const { return kernels.lanes * (layer_.int8() ? 2 : 1); }

  // Idle lanes would still be moved and cached, so a few samples take the vectors of an older instruction set.
  const KernelTable& narrowest_for(size_t samples) const {
    const KernelTable* best = &kernels_;
    for (const KernelTable* table : tables_) {
      if (table->lanes < best->lanes && samples <= samples_per_vector(*table)) best = table;
    }
    return *best;
  }

  size_t block_samples() const {
    const size_t vector_bytes = kernels_.lanes * sizeof(float), line = 64 / vector_bytes;
    const size_t near = kNearLaneBytes / (layer_.inputs * vector_bytes);
    if (arithmetic_ == kFloatSum && near >= kNarrowVectors && near < kTileVectors) {
      return kNarrowVectors * kernels_.lanes;
    }
    const size_t vectors =
        std::clamp(kCachedLaneBytes / (layer_.inputs * vector_bytes) / line * line, line, kTileVectors);
    return std::min(kBatch, vectors * samples_per_vector(kernels_));
  }

  void run_by_rows(const void* x, size_t samples, void* y, const Threads& threads) const {
    const KernelTable& kernels = narrowest_for(samples);
    const size_t inputs = layer_.inputs, neurons = layer_.neurons,
                 vectors = divide_up(samples, samples_per_vector(kernels));
    thread_local Buffer<float> scratch;
    float* const lanes = scratch.reserve(inputs * vectors * kernels.lanes);
    // Before the transposition, for which this straight pass also fetches the samples.
    const bool finite = layer_.int8() || kernels.all_finite(static_cast<const float*>(x), samples * inputs);
    if (layer_.int8()) {
      kernels.pair_samples(static_cast<const uint8_t*>(x), samples, inputs, layer_.x_zero, lanes,
                           vectors * kernels.lanes);
    } else {
      move_to_lanes(kernels, static_cast<const float*>(x), samples, inputs, lanes);
    }
    const size_t windows = divide_up(neurons, kWindow), stride = vectors * samples_per_vector(kernels);
    threads.for_each(windows, stride * work() / windows, [&](size_t window) {
      const size_t first = window * kWindow, count = std::min(kWindow, neurons - first);
      alignas(64) float by_neuron[kWindow * kBatch];
      kernels.sparse_rows[arithmetic_][vectors - 1](rows_.window(first), count, lanes, by_neuron);
      kernels.finish_by_neuron(layer_.epilogue, {by_neuron, stride, first, count, samples}, y, neurons);
    });
    if (finite) return;
    for (size_t sample = 0; sample < samples; ++sample) {
      poison_if_non_finite(static_cast<const float*>(x) + sample * inputs, output_row(y, sample));
    }
  }

  void run_by_slices(const void* sample, void* y, const Threads& threads) const {
    thread_local Buffer<int32_t> centred;
    thread_local Buffer<float> scratch;
    if (layer_.int8()) {
      kernels_.centre_as_int(static_cast<const uint8_t*>(sample), layer_.inputs, layer_.x_zero,
                             centred.reserve(layer_.inputs));
      sample = centred.data();
    } else if (poison_if_non_finite(static_cast<const float*>(sample), y)) {
      return;
    }
    constexpr size_t kSlicesPerTask = 8;
    float* const accumulators = scratch.reserve(layer_.neurons + kernels_.lanes);
    const auto& slices = slices_.slices();
    const size_t tasks = divide_up(slices.size(), kSlicesPerTask);
    threads.for_each(tasks, 4 * work() / tasks, [&](size_t task) {
      const size_t first = task * kSlicesPerTask, count = std::min(kSlicesPerTask, slices.size() - first);
      kernels_.sparse_slices[arithmetic_][slices_.wide_columns()](&slices[first], count,
                                                                  static_cast<const float*>(sample), accumulators);
    });
    kernels_.finish_by_sample(layer_.epilogue, {accumulators, 0, 0, layer_.neurons, 1}, y, 0);
  }

  bool poison_if_non_finite(const float* x, void* y) const {
    if (kernels_.all_finite(x, layer_.inputs)) return false;
    std::fill_n(static_cast<float*>(y), layer_.neurons, NAN);
    return true;
  }

  Arithmetic arithmetic_;
  size_t stored_;
  RowWeights rows_;
  SliceWeights slices_;
  std::vector<const KernelTable*> tables_;
};

}  // namespace

std::unique_ptr<Layer> make_sparse_layer(const KernelTable& kernels, LayerDescription layer,
                                         const SparseMatrix& weight) {
  check_matrix(layer, weight);
  return std::make_unique<SparseLayer>(kernels, std::move(layer), weight);
}

}  // namespace mamdeploy
