#include <cstdlib>
#include <stdexcept>

#include "kernels/batches.h"
#include "kernels/layer.h"
#include "kernels/mam_product.h"

namespace mamdeploy {
namespace {

MamParameters mam_parameters(const LayerDescription& layer, const float* weight, const float* bias, float least) {
  return {weight, bias, layer.max_start.data(), layer.min_start.data(), layer.neurons, layer.inputs, least};
}

class FloatMamLayer final : public Layer {
 public:
  FloatMamLayer(const KernelTable& kernels, LayerDescription description, const float* weight, bool reused)
      : Layer(kernels, std::move(description)),
        product_(kernels,
                 mam_parameters(layer_, weight, static_cast<const float*>(layer_.epilogue.bias),
                                layer_.epilogue.least_output),
                 reused) {}

  void run(const void* x, size_t samples, void* y, const Threads& threads) const override {
    product_.run(static_cast<const float*>(x), samples, static_cast<float*>(y), threads);
  }

 private:
  MamProduct product_;
};

// Products of int8 are exact in float32, so the float kernel and its early exit serve unchanged.
class Int8MamLayer final : public Layer {
 public:
  Int8MamLayer(const KernelTable& kernels, LayerDescription description, const int8_t* weight, bool reused)
      : Layer(kernels, std::move(description)),
        weight_(weight, weight + layer_.neurons * layer_.inputs),
        no_bias_(layer_.neurons),
        product_(kernels, mam_parameters(layer_, weight_.data(), no_bias_.data(), -INFINITY), reused) {}

  void run(const void* x, size_t samples, void* y, const Threads& threads) const override {
    const size_t inputs = layer_.inputs, neurons = layer_.neurons;
    for_each_batch(samples, neurons * inputs / 8, threads, [&](size_t first, size_t count, const Threads& inner) {
      thread_local Buffer<float> scratch;
      float* const centred = scratch.reserve(count * (inputs + neurons) + kernels_.lanes);
      float* const extremes = centred + count * inputs;
      kernels_.centre_as_float(static_cast<const uint8_t*>(x) + first * inputs, count * inputs, layer_.x_zero, centred);
      product_.run(centred, count, extremes, inner);
      std::copy_n(extremes, count * neurons, reinterpret_cast<int32_t*>(extremes));
      kernels_.finish_by_sample(layer_.epilogue, {extremes, neurons, 0, neurons, count}, output_row(y, first), neurons);
    });
  }

 private:
  std::vector<float> weight_, no_bias_;
  MamProduct product_;
};

class Int8GemmLayer final : public Layer {
 public:
  Int8GemmLayer(const KernelTable& kernels, LayerDescription description, const int8_t* weight)
      : Layer(kernels, std::move(description)), row_(std::max(layer_.inputs, kQuad)), bias_(layer_.neurons) {
    const size_t size = round_up(layer_.neurons, kernels.lanes) * round_up(row_, kQuad);
    std::fill_n(panels_.reserve(size), size, 0);
    for (size_t neuron = 0; neuron < layer_.neurons; ++neuron, weight += layer_.inputs) {
      place_neuron(neuron, weight);
      int64_t magnitudes = 0, sum = 0;
      for (size_t input = 0; input < layer_.inputs; ++input)
        magnitudes += std::abs(weight[input]), sum += weight[input];
      require_no_overflow(layer_, neuron, magnitudes);
      // Σ w·(x - zero) = Σ w·(x - offset) + (offset - zero)·Σ w
      bias_[neuron] = static_cast<const int32_t*>(layer_.epilogue.bias)[neuron] +
                      (kernels.bytes.input_offset - layer_.x_zero) * sum;
    }
    epilogue_.bias = bias_.data();
  }

  void run(const void* x, size_t samples, void* y, const Threads& threads) const override {
    const size_t inputs = layer_.inputs, neurons = layer_.neurons, width = 2 * kernels_.lanes;
    for_each_batch(samples, neurons * inputs / 4, threads, [&](size_t first, size_t count, const Threads& inner) {
      const void* const rows = prepare(static_cast<const uint8_t*>(x) + first * inputs, count);
      inner.for_each(divide_up(neurons, kWindow), count * kWindow * inputs / 4, [&](size_t window) {
        const size_t begin = window * kWindow, size = std::min(kWindow, neurons - begin);
        alignas(64) float sums[kBatch * kWindow];
        for (size_t at = 0; at < size; at += width) {
          kernels_.bytes.panel[panel_vectors(begin + at) - 1](panel(begin + at), rows, row_, count, sums + at);
        }
        kernels_.finish_by_sample(epilogue_, {sums, kWindow, begin, size, count}, output_row(y, first), neurons);
      });
    });
  }

 private:
  static constexpr size_t kQuad = 4;

  int8_t* panel(size_t first_neuron) const { return &panels_[first_neuron * round_up(row_, kQuad)]; }
  size_t panel_vectors(size_t first_neuron) const { return layer_.neurons - first_neuron > kernels_.lanes ? 2 : 1; }

  void place_neuron(size_t neuron, const int8_t* weight) {
    const size_t place = neuron % (2 * kernels_.lanes), width = panel_vectors(neuron - place) * kernels_.lanes;
    int8_t* const to = panel(neuron - place) + place * kQuad;
    for (size_t input = 0; input < layer_.inputs; ++input) {
      const size_t quad = input / kQuad, start = std::min(quad * kQuad, row_ - kQuad);
      to[quad * kQuad * width + kernels_.bytes.quad_order[input - start]] = weight[input];
    }
  }

  const void* prepare(const uint8_t* x, size_t samples) const {
    thread_local Buffer<uint8_t> padded, scratch;
    if (layer_.inputs < row_) {
      std::fill_n(padded.reserve(samples * row_), samples * row_, 0);
      for (size_t i = 0; i < samples; ++i) std::copy_n(x + i * layer_.inputs, layer_.inputs, &padded[i * row_]);
      x = padded.data();
    }
    return kernels_.bytes.prepare(x, samples * row_, scratch.reserve(2 * samples * row_));
  }

  // The inputs, but at least one quad.
  size_t row_;
  std::vector<int32_t> bias_;
  Epilogue epilogue_ = layer_.epilogue;
  Buffer<int8_t> panels_;
};

}  // namespace

void require_no_overflow(const LayerDescription& layer, size_t neuron, int64_t magnitudes) {
  const int64_t bias = static_cast<const int32_t*>(layer.epilogue.bias)[neuron];
  if (255 * magnitudes + std::abs(bias) > INT32_MAX)
    throw std::invalid_argument("its accumulator could overflow int32");
}

std::unique_ptr<Layer> make_mam_layer(const KernelTable& kernels, LayerDescription layer, const float* weight,
                                      bool reused) {
  return std::make_unique<FloatMamLayer>(kernels, std::move(layer), weight, reused);
}

std::unique_ptr<Layer> make_int8_layer(const KernelTable& kernels, LayerDescription layer, const int8_t* weight,
                                       bool reused) {
  if (layer.mam) return std::make_unique<Int8MamLayer>(kernels, std::move(layer), weight, reused);
  return std::make_unique<Int8GemmLayer>(kernels, std::move(layer), weight);
}

}  // namespace mamdeploy
