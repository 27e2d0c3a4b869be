// Sums over binary inputs. Each patch becomes one row of bits, with no gaps whatever the number of channels.
#include <cstring>

#include "kernels/memory.h"
#include "kernels/patch_sums.h"

namespace mamdeploy {
namespace {

// The microkernels read whole vectors, a little past a row's last bit. Those bits are 0 in inputs and weights.
size_t row_bytes(size_t bits) { return round_up(divide_up(bits, 8) + 2, 8); }

uint64_t load_word(const uint8_t* from) {
  uint64_t word;
  std::memcpy(&word, from, sizeof word);
  return word;
}

// Bytes past the last that appending may read or write.
constexpr size_t kSlack = 32;

// Appends bits to a row whose byte at `to_bit` is zero from there on, and leaves it so.
void append_bits(const uint8_t* from, size_t from_bit, size_t count, uint8_t* to, size_t to_bit) {
  for (size_t done = 0; done < count; done += 56) {
    const size_t source = from_bit + done, target = to_bit + done;
    const uint64_t mask = (uint64_t{1} << std::min<size_t>(56, count - done)) - 1;
    const uint64_t merged = to[target / 8] | (load_word(from + source / 8) >> source % 8 & mask) << target % 8;
    std::memcpy(to + target / 8, &merged, sizeof merged);
  }
}

// The same for whole bytes, whatever follows them.
void append_bytes(const uint8_t* from, size_t from_bit, size_t count, uint8_t* to, size_t to_bit) {
  for (size_t done = 0; done < count / 8; done += kSlack)
    std::memcpy(to + to_bit / 8 + done, from + from_bit / 8 + done, kSlack);
}

class PackedSums final : public PatchSums {
 public:
  PackedSums(const KernelTable& kernels, const BinaryDescription& layer, const uint8_t* weight)
      : kernels_(kernels.binary),
        layer_(layer),
        bits_(layer.weights_per_neuron()),
        neuron_bytes_(kernels_.bytes(bits_)),
        padded_neurons_(round_up(neurons_per_pass(), kernels_.panel_neurons)),
        pointwise_(layer.taps() == 1 && layer.groups == 1 && layer.kernel.down.stride == 1 &&
                   layer.kernel.across.stride == 1 && !is_padded()),
        pixel_words_(pointwise_ ? row_bytes(bits_) / 4 : divide_up(layer.channels, 32)) {
    const size_t size = layer.groups * padded_neurons_ * neuron_bytes_, stored_bytes = divide_up(bits_, 8);
    std::fill_n(panels_.reserve(size), size, 0);
    std::vector<uint8_t> row(row_bytes(bits_));
    for (size_t neuron = 0; neuron < layer.neurons; ++neuron) {
      std::copy_n(weight + neuron * stored_bytes, stored_bytes, row.begin());
      if (bits_ % 8) row[bits_ / 8] &= (1 << bits_ % 8) - 1;
      const size_t index = neuron % neurons_per_pass(), place = index % kernels_.panel_neurons;
      kernels_.place_neuron(row.data(), bits_, place, panel(neuron / neurons_per_pass(), index - place));
    }
    if (!is_padded() || layer.pad_value == -1) return;
    tap_sums_.resize(layer.taps() * layer.neurons + kBinaryChunk);
    for (size_t neuron = 0; neuron < layer.neurons; ++neuron) {
      for (size_t i = 0; i < bits_; ++i) {
        tap_sums_[i / layer.group_channels() * layer.neurons + neuron] += sign_at(layer, weight, neuron, i);
      }
    }
  }

  size_t neurons_per_pass() const override { return layer_.neurons / layer_.groups; }
  size_t weights_per_product() const override { return 32; }

  const void* read_image(BinaryImage x) const override {
    thread_local Buffer<uint32_t> scratch;
    const size_t size = x.extent.pixels() * pixel_words_ + kSlack;
    uint32_t* const words = scratch.reserve(size);
    std::fill_n(words, size, 0);
    kernels_.pack[x.int8][layer_.x_channels_last][layer_.binarize > 0](x.values, x.extent.pixels(), layer_.channels,
                                                                       words, pixel_words_);
    const auto* pixels = reinterpret_cast<const uint8_t*>(words);
    return pointwise_ || (layer_.channels % 32 == 0 && !is_padded()) ? pixels : join_pixels(pixels, x.extent);
  }

  const void* gather_patches(const void* image, const Band& band, size_t pass) const override {
    thread_local Buffer<uint8_t> row_scratch, prepared_scratch;
    const size_t stride = row_bytes(bits_);
    const uint8_t* rows = static_cast<const uint8_t*>(image);
    if (pointwise_) {
      rows += band.first * band.width * stride;
    } else {
      uint8_t* const patches = row_scratch.reserve(band.positions() * stride + kSlack);
      if (layer_.group_channels() % 8 == 0) {
        copy_patches<append_bytes>(rows, band, pass, patches);
      } else {
        copy_patches<append_bits>(rows, band, pass, patches);
      }
      rows = patches;
    }
    uint8_t* const prepared = prepared_scratch.reserve(round_up(band.positions(), kBinaryRows) * neuron_bytes_);
    kernels_.prepare_rows(rows, stride, band.positions(), bits_, prepared);
    return prepared;
  }

  void sum(const void* patches, const Band& band, size_t pass, size_t first, size_t count, float* to) const override {
    for (size_t neuron = 0; neuron < count; neuron += kernels_.panel_neurons) {
      kernels_.panel(panel(pass, first + neuron), count - neuron, static_cast<const uint8_t*>(patches),
                     band.positions(), bits_, to + neuron);
    }
    if (!tap_sums_.empty()) correct_padding(band, pass * neurons_per_pass() + first, count, to);
  }

 private:
  bool is_padded() const { return layer_.kernel.down.padded() || layer_.kernel.across.padded(); }
  uint8_t* panel(size_t pass, size_t first) const { return &panels_[(pass * padded_neurons_ + first) * neuron_bytes_]; }

  // The image as one run of bits, with zeros for its padding and no gaps between pixels.
  const uint8_t* join_pixels(const uint8_t* pixels, Extent extent) const {
    thread_local Buffer<uint8_t> scratch;
    const Extent padded = layer_.kernel.padded(extent);
    const size_t channels = layer_.channels, pixel_bytes = 4 * pixel_words_,
                 size = padded.pixels() * channels / 8 + kSlack;
    uint8_t* const joined = scratch.reserve(size);
    std::fill_n(joined, size, 0);
    for (int64_t row = 0; row < extent.height; ++row, pixels += extent.width * pixel_bytes) {
      const size_t first = ((row + layer_.kernel.down.before) * padded.width + layer_.kernel.across.before) * channels;
      if (channels % 32 == 0) {
        std::copy_n(pixels, extent.width * pixel_bytes, joined + first / 8);
        continue;
      }
      for (int64_t column = 0; column < extent.width; ++column) {
        append_bits(pixels + column * pixel_bytes, 0, channels, joined, first + column * channels);
      }
    }
    return joined;
  }

  template <auto append>
  void copy_patches(const uint8_t* image, const Band& band, size_t pass, uint8_t* to) const {
    const Window down = layer_.kernel.down, across = layer_.kernel.across;
    const size_t pixel = layer_.channels, line = layer_.kernel.padded(band.input).width * pixel;
    // Neighbouring taps are neighbours in the image too, unless groups or dilation lie between them.
    const size_t runs = layer_.groups == 1 && across.dilation == 1 ? 1 : across.size;
    const size_t run = across.size / runs * layer_.group_channels(), shift = pass * layer_.group_channels();
    const size_t bits = bits_, stride = row_bytes(bits);
    for (int64_t row = band.first, end = row + band.rows, width = band.width; row < end; ++row) {
      for (int64_t column = 0; column < width; ++column, to += stride) {
        size_t from = row * down.stride * line + column * across.stride * pixel + shift;
        to[0] = 0;
        for (size_t filled = 0; filled < bits; from += down.dilation * line) {
          for (size_t j = 0; j < runs; ++j, filled += run)
            append(image, from + j * across.dilation * pixel, run, to, filled);
        }
        std::memset(to + divide_up(bits, 8), 0, 16);
      }
    }
  }

  // Padding was counted as -1, since 0 is neither bit. Each padded tap is off by a multiple of its weights' sum.
  void correct_padding(const Band& band, size_t first, size_t count, float* sums) const {
    const Window down = layer_.kernel.down, across = layer_.kernel.across;
    const auto inside = [](const Window& window, int64_t output, int64_t tap, int64_t size) {
      return static_cast<uint64_t>(window.origin(output) + tap * window.dilation) < static_cast<uint64_t>(size);
    };
    const auto all_inside = [&](const Window& window, int64_t output, int64_t size) {
      return inside(window, output, 0, size) && inside(window, output, window.size - 1, size);
    };
    for (int64_t row = band.first; row < band.first + band.rows; ++row) {
      const bool inner_row = all_inside(down, row, band.input.height);
      for (int64_t column = 0; column < band.width; ++column, sums += kBinaryChunk) {
        if (inner_row && all_inside(across, column, band.input.width)) continue;
        for (int64_t i = 0; i < down.size; ++i) {
          for (int64_t j = 0; j < across.size; ++j) {
            if (inside(down, row, i, band.input.height) && inside(across, column, j, band.input.width)) continue;
            kernels_.add_scaled(&tap_sums_[(i * across.size + j) * layer_.neurons + first], layer_.pad_value + 1, count,
                                sums);
          }
        }
      }
    }
  }

  const BinaryKernels& kernels_;
  const BinaryDescription& layer_;
  size_t bits_, neuron_bytes_, padded_neurons_;
  // Whether pixels are patches already, as in a dense layer.
  bool pointwise_;
  size_t pixel_words_;
  Buffer<uint8_t> panels_;
  std::vector<float> tap_sums_;  // [tap][neuron]
};

}  // namespace

std::unique_ptr<PatchSums> make_packed_sums(const KernelTable& kernels, const BinaryDescription& layer,
                                            const uint8_t* weight) {
  return std::make_unique<PackedSums>(kernels, layer, weight);
}

}  // namespace mamdeploy
