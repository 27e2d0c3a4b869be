// A sparse int8 Gemm that quantises its float32 input as ONNX's DynamicQuantizeLinear does.
//
// Every batch takes one path: a weight costs about as much for a whole block as gathering its input for one sample.
#include <stdexcept>

#include "kernels/batches.h"
#include "kernels/sparse_weights.h"

namespace mamdeploy {
namespace {

class DynamicLayer final : public Layer {
 public:
  DynamicLayer(const KernelTable& kernels, LayerDescription description, const SparseMatrix& weight,
               const std::vector<float>& zero, const std::vector<float>& scale)
      : Layer(kernels, std::move(description)) {
    size_t offset = 0;
    for (size_t neuron = 0; neuron < layer_.neurons; ++neuron) {
      const size_t first = quads_.size();
      int64_t sum = 0, magnitudes = 0;
      size_t filled = 0;
      for (const size_t end = offset + weight.row_lengths[neuron]; offset < end; ++offset) {
        int rest = static_cast<int>(weight.values[offset] - zero[neuron]);
        sum += rest, magnitudes += std::abs(rest);
        // Less its zero, a weight may not fit int8. It then takes several places.
        for (; rest != 0; ++filled) {
          if (filled % 4 == 0) quads_.emplace_back();
          quads_.back().offsets[filled % 4] = weight.columns[offset] * block();
          rest -= quads_.back().weights[filled % 4] = std::clamp(rest, -128, 127);
        }
      }
      if (255 * magnitudes > INT32_MAX) throw std::invalid_argument("its accumulator could overflow int32");
      rows_.push_back({nullptr, static_cast<uint32_t>(quads_.size() - first), static_cast<uint32_t>(neuron % kWindow),
                       static_cast<int32_t>(sum), scale[neuron]});
    }
    const Quad* next = quads_.data();
    for (QuadRow& row : rows_) row.quads = next, next += row.count;
    for (size_t first = 0; first < rows_.size(); first += kWindow) {
      std::stable_sort(rows_.begin() + first, rows_.begin() + std::min(first + kWindow, rows_.size()),
                       [](const QuadRow& a, const QuadRow& b) { return a.count < b.count; });
    }
    quads_ = in_running_order();
  }

  void run(const void* samples_in, size_t samples, void* y, const Threads& threads) const override {
    const float* x = static_cast<const float*>(samples_in);
    const auto [lowest, highest] = kernels_.range_with_zero(x, samples * layer_.inputs);
    const float step = (highest - lowest) / 255;
    if (!std::isfinite(step)) {
      std::fill_n(static_cast<float*>(y), samples * layer_.neurons, NAN);
      return;
    }
    // Without a step, every input is as good as 0.
    const InputGrid grid = step > 0
                               ? InputGrid{step, static_cast<int32_t>(std::nearbyint(std::min(-lowest / step, 255.0f)))}
                               : InputGrid{1, 0};
    const auto run = [&](size_t first, size_t count, const Threads& inner) {
      run_block(x + first * layer_.inputs, count, grid, output_row(y, first), inner);
    };
    for_each_batch(samples, work(), threads, run, block());
  }

 private:
  size_t block() const { return kernels_.lanes * sizeof(float); }
  // A quad costs about as much as one and a half float32 weights.
  size_t work() const { return 3 * quads_.size() / 2 + layer_.inputs + layer_.neurons; }

  // So that a run reads the weights as one stream.
  std::vector<Quad> in_running_order() {
    std::vector<Quad> ordered(quads_.size());
    Quad* next = ordered.data();
    for (QuadRow& row : rows_) {
      std::copy_n(row.quads, row.count, next);
      row.quads = next, next += row.count;
    }
    return ordered;
  }

  void run_block(const float* x, size_t samples, InputGrid grid, void* y, const Threads& threads) const {
    thread_local Buffer<uint8_t> scratch;
    uint8_t* const bytes = scratch.reserve(round_up(layer_.inputs, kernels_.lanes) * block());
    kernels_.bytes.quantize_block(x, samples, layer_.inputs, grid, bytes);
    const size_t neurons = layer_.neurons, windows = divide_up(neurons, kWindow);
    threads.for_each(windows, block() * work() / windows, [&](size_t window) {
      const size_t first = window * kWindow, count = std::min(kWindow, neurons - first);
      alignas(64) float by_neuron[kWindow * kBatch];
      kernels_.bytes.quad_rows(&rows_[first], count, bytes, grid, by_neuron);
      kernels_.finish_by_neuron(layer_.epilogue, {by_neuron, block(), first, count, samples}, y, neurons);
    });
  }

  std::vector<Quad> quads_;
  std::vector<QuadRow> rows_;
};

}  // namespace

std::unique_ptr<Layer> make_dynamic_layer(const KernelTable& kernels, LayerDescription layer,
                                          const SparseMatrix& weight, const std::vector<float>& zero,
                                          const std::vector<float>& scale) {
  check_matrix(layer, weight);
  if (!kernels.all_finite(scale.data(), scale.size())) throw std::invalid_argument("scale holds NaN or infinity");
  return std::make_unique<DynamicLayer>(kernels, std::move(layer), weight, zero, scale);
}

}  // namespace mamdeploy
