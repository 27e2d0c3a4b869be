// Sums over real inputs, read in place through a table of offsets. Depthwise layers come here with binary inputs
// too, as ±1: their nine or so bits a neuron would leave packed vectors nearly empty.
#include "kernels/memory.h"
#include "kernels/patch_sums.h"

namespace mamdeploy {
namespace {

struct Strides {
  size_t row, column, channel;
};

Strides strides_of(Extent extent, size_t channels, bool channels_last) {
  const size_t width = extent.width;
  return channels_last ? Strides{width * channels, channels, 1} : Strides{width, 1, extent.pixels()};
}

struct RealImage {
  const float* values;
  Strides strides;
  const size_t* offsets;
};

class RealSums final : public PatchSums {
 public:
  RealSums(const KernelTable& kernels, const BinaryDescription& layer, const uint8_t* weight)
      : kernels_(kernels),
        layer_(layer),
        depthwise_(is_depthwise(layer)),
        padded_neurons_(round_up(neurons_per_pass(), 2 * kernels.lanes)) {
    const size_t taps = layer.weights_per_neuron(), panel = 2 * kernels.lanes;
    const size_t size = layer.neurons / neurons_per_pass() * padded_neurons_ * taps;
    std::fill_n(weights_.reserve(size), size, 0.0f);
    for (size_t neuron = 0; neuron < layer.neurons; ++neuron) {
      const size_t place = neuron / neurons_per_pass() * padded_neurons_ + neuron % neurons_per_pass();
      float* const to = &weights_[place / panel * panel * taps + place % panel];
      for (size_t tap = 0; tap < taps; ++tap) to[tap * panel] = sign_at(layer, weight, neuron, tap);
    }
  }

  size_t neurons_per_pass() const override { return depthwise_ ? layer_.neurons : layer_.neurons / layer_.groups; }
  size_t weights_per_product() const override { return 2; }

  const void* read_image(BinaryImage x) const override {
    thread_local RealImage image;
    thread_local Buffer<size_t> offset_scratch;
    const Window down = layer_.kernel.down, across = layer_.kernel.across;
    const Extent padded = layer_.kernel.padded(x.extent);
    image.strides = strides_of(padded, layer_.channels, layer_.x_channels_last || depthwise_);
    image.values = depthwise_ || down.padded() || across.padded() ? pad(x, padded, image.strides)
                                                                  : static_cast<const float*>(x.values);
    size_t* offset = offset_scratch.reserve(layer_.weights_per_neuron());
    image.offsets = offset;
    const size_t channels = layer_.group_channels(), step = image.strides.channel;
    for (int64_t i = 0; i < down.size; ++i) {
      for (int64_t j = 0; j < across.size; ++j) {
        const size_t corner = i * down.dilation * image.strides.row + j * across.dilation * image.strides.column;
        for (size_t channel = 0; channel < channels; ++channel) *offset++ = corner + channel * step;
      }
    }
    return &image;
  }

  const void* gather_patches(const void* read, const Band& band, size_t pass) const override {
    thread_local RealPatches patches;
    thread_local Buffer<const float*> scratch;
    const RealImage& image = *static_cast<const RealImage*>(read);
    const float** origin = scratch.reserve(band.positions());
    patches = {origin, band.positions(), image.offsets, layer_.weights_per_neuron()};
    const float* const base = image.values + pass * layer_.group_channels() * image.strides.channel;
    const size_t down = layer_.kernel.down.stride * image.strides.row,
                 across = layer_.kernel.across.stride * image.strides.column;
    for (int64_t row = band.first, end = band.first + band.rows, width = band.width; row < end; ++row) {
      for (int64_t column = 0; column < width; ++column) *origin++ = base + row * down + column * across;
    }
    return &patches;
  }

  void sum(const void* patches, const Band&, size_t pass, size_t first, size_t count, float* to) const override {
    const float* weights = &weights_[(pass * padded_neurons_ + first) * layer_.weights_per_neuron()];
    kernels_.binary.real_chunk[depthwise_](weights, count, *static_cast<const RealPatches*>(patches),
                                           depthwise_ ? first : 0, to);
  }

 private:
  const float* pad(BinaryImage x, Extent padded, Strides to_strides) const {
    thread_local Buffer<float> padded_scratch, sign_scratch;
    const size_t channels = layer_.channels, count = x.extent.pixels() * channels;
    const float* values = static_cast<const float*>(x.values);
    if (layer_.binarize != 0) {
      float* const signs = sign_scratch.reserve(count);
      if (x.int8) values = std::copy_n(static_cast<const int8_t*>(x.values), count, signs) - count;
      kernels_.sign(values, count, layer_.binarize > 0, signs);
      values = signs;
    }
    // A depthwise layer reads whole vectors past the last channel.
    const size_t size = padded.pixels() * channels + 2 * kernels_.lanes, width = x.extent.width;
    float* const result = padded_scratch.reserve(size);
    std::fill_n(result, size, static_cast<float>(layer_.pad_value));
    const Strides from_strides = strides_of(x.extent, channels, layer_.x_channels_last);
    for (int64_t row = 0; row < x.extent.height; ++row) {
      const float* from = values + row * from_strides.row;
      float* to =
          result + (row + layer_.kernel.down.before) * to_strides.row + layer_.kernel.across.before * to_strides.column;
      if (layer_.x_channels_last) {
        std::copy_n(from, width * channels, to);
      } else if (depthwise_) {
        kernels_.transpose(from, from_strides.channel, channels, width, to, channels);
      } else {
        for (size_t c = 0; c < channels; ++c)
          std::copy_n(from + c * from_strides.channel, width, to + c * to_strides.channel);
      }
    }
    return result;
  }

  const KernelTable& kernels_;
  const BinaryDescription& layer_;
  bool depthwise_;
  size_t padded_neurons_;
  Buffer<float> weights_;  // [panel][tap][2 vectors]
};

}  // namespace

std::unique_ptr<PatchSums> make_real_sums(const KernelTable& kernels, const BinaryDescription& layer,
                                          const uint8_t* weight) {
  return std::make_unique<RealSums>(kernels, layer, weight);
}

}  // namespace mamdeploy
