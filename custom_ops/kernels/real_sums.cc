// Sums over real inputs, read in place through a table of offsets. Depthwise layers come here with binary inputs
// too, as ±1: their nine or so bits a neuron would leave packed vectors nearly empty.
#include <cstring>
#include <utility>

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

// Which three of a neuron's weights share a tap: those of three channels, of three columns, or none.
struct Triples {
  size_t channels = 1, columns = 1;
  bool used() const { return channels * columns == 3; }
};

// Their table is four times the size of the image, which only the few channels of a first layer repay.
Triples choose_triples(const KernelTable& kernels, const BinaryDescription& layer) {
  if (!kernels.binary.real_chunk[kTriples] || layer.groups > 1 || layer.channels > 4 || layer.neurons < kernels.lanes)
    return {};
  if (layer.channels == 3) return {3, 1};
  return layer.kernel.across.size % 3 == 0 ? Triples{1, 3} : Triples{};
}

class RealSums final : public PatchSums {
 public:
  RealSums(const KernelTable& kernels, const BinaryDescription& layer, const uint8_t* weight)
      : kernels_(kernels),
        layer_(layer),
        triples_(choose_triples(kernels, layer)),
        mode_(triples_.used()       ? kTriples
              : is_depthwise(layer) ? kOwnInputs
                                    : kSharedInputs),
        taps_(layer.weights_per_neuron() / (triples_.used() ? 3 : 1)),
        floats_per_neuron_(triples_.used() ? 2 * taps_ : taps_),
        padded_neurons_(round_up(neurons_per_pass(), 2 * kernels.lanes)) {
    const size_t panel = 2 * kernels.lanes,
                 size = layer.neurons / neurons_per_pass() * padded_neurons_ * floats_per_neuron_;
    const size_t next = triples_.channels == 3 ? 1 : layer.channels;
    std::fill_n(weights_.reserve(size), size, 0.0f);
    for (size_t neuron = 0; neuron < layer.neurons; ++neuron) {
      const size_t place = neuron / neurons_per_pass() * padded_neurons_ + neuron % neurons_per_pass();
      float* to = &weights_[place / panel * panel * floats_per_neuron_ + place % panel];
      const auto sign = [&](size_t index) { return sign_at(layer, weight, neuron, index); };
      for_each_tap([&](size_t row, size_t column, size_t channel) {
        const size_t index = (row * layer.kernel.across.size + column) * layer.group_channels() + channel;
        *to = sign(index), to += panel;
        if (!triples_.used()) return;
        const int32_t choice = (sign(index + next) != sign(index)) + 2 * (sign(index + 2 * next) != sign(index));
        std::memcpy(to, &choice, sizeof choice), to += panel;
      });
    }
  }

  size_t neurons_per_pass() const override {
    return mode_ == kOwnInputs ? layer_.neurons : layer_.neurons / layer_.groups;
  }
  size_t weights_per_product() const override { return 2; }

  const void* read_image(BinaryImage x) const override {
    thread_local RealImage image;
    thread_local Buffer<size_t> offset_scratch;
    const Window down = layer_.kernel.down, across = layer_.kernel.across;
    const Extent padded = layer_.kernel.padded(x.extent);
    Strides strides = strides_of(padded, layer_.channels, layer_.x_channels_last || mode_ == kOwnInputs);
    const bool in_place = mode_ != kOwnInputs && !down.padded() && !across.padded();
    const float* values = in_place ? static_cast<const float*>(x.values) : pad(x, padded, strides);
    if (mode_ == kTriples) values = tabulate(values, padded, strides);
    size_t* offset = offset_scratch.reserve(taps_);
    image = {values, strides, offset};
    for_each_tap([=](size_t row, size_t column, size_t channel) mutable {
      *offset++ =
          row * down.dilation * strides.row + column * across.dilation * strides.column + channel * strides.channel;
    });
    return &image;
  }

  const void* gather_patches(const void* read, const Band& band, size_t pass) const override {
    thread_local RealPatches patches;
    thread_local Buffer<const float*> scratch;
    const RealImage& image = *static_cast<const RealImage*>(read);
    const float** origin = scratch.reserve(band.positions());
    patches = {origin, band.positions(), image.offsets, taps_};
    const float* const base = image.values + pass * layer_.group_channels() * image.strides.channel;
    const size_t down = layer_.kernel.down.stride * image.strides.row;
    const size_t across = layer_.kernel.across.stride * image.strides.column;
    for (int64_t row = band.first, end = band.first + band.rows, width = band.width; row < end; ++row) {
      for (int64_t column = 0; column < width; ++column) *origin++ = base + row * down + column * across;
    }
    return &patches;
  }

  void sum(const void* patches, const Band&, size_t pass, size_t first, size_t count, float* to) const override {
    const float* weights = &weights_[(pass * padded_neurons_ + first) * floats_per_neuron_];
    kernels_.binary.real_chunk[mode_](weights, count, *static_cast<const RealPatches*>(patches), first, to);
  }

 private:
  template <class Visit>
  void for_each_tap(Visit visit) const {
    const size_t rows = layer_.kernel.down.size, columns = layer_.kernel.across.size,
                 channels = layer_.group_channels();
    const Triples step = triples_;
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; column += step.columns) {
        for (size_t channel = 0; channel < channels; channel += step.channels) visit(row, column, channel);
      }
    }
  }

  // The image of each triple's four sums, whose strides replace `strides`.
  const float* tabulate(const float* values, Extent extent, Strides& strides) const {
    using Four = float __attribute__((vector_size(16)));
    thread_local Buffer<Four> scratch;
    const size_t dilation = layer_.kernel.across.dilation, channels = layer_.channels / triples_.channels;
    const size_t next = triples_.channels == 3 ? strides.channel : dilation * strides.column;
    const size_t width = extent.width - (triples_.columns - 1) * dilation;
    const Strides from = std::exchange(strides, {4 * width, 4, 4 * extent.height * width});
    Four* to = scratch.reserve(channels * extent.height * width);
    for (size_t channel = 0; channel < channels; ++channel) {
      for (int64_t row = 0; row < extent.height; ++row) {
        const float* a = values + channel * from.channel + row * from.row;
        for (size_t column = 0; column < width; ++column, a += from.column) {
          *to++ = *a + a[next] * Four{1, -1, 1, -1} + a[2 * next] * Four{1, 1, -1, -1};
        }
      }
    }
    return reinterpret_cast<const float*>(scratch.data());
  }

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
      } else if (mode_ == kOwnInputs) {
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
  Triples triples_;
  RealMode mode_;
  size_t taps_, floats_per_neuron_, padded_neurons_;
  Buffer<float> weights_;
};

}  // namespace

std::unique_ptr<PatchSums> make_real_sums(const KernelTable& kernels, const BinaryDescription& layer,
                                          const uint8_t* weight) {
  return std::make_unique<RealSums>(kernels, layer, weight);
}

}  // namespace mamdeploy
