#include "kernels/binary_layer.h"

#include "kernels/batches.h"
#include "kernels/patch_sums.h"

namespace mamdeploy {
namespace {

// Positions in a band: enough to repay a pass over the weights, and few enough that their sums stay in cache.
constexpr int64_t kBandPositions = 64;
constexpr size_t kManyImages = 8;

// One band of an image on its way out: pools its sums, applies the threshold or scale, and lays the results out.
class BandWriter {
 public:
  BandWriter(const KernelTable& kernels, const BinaryDescription& layer, Extent convolved, Extent pooled,
             const Band& band, int64_t first_row, int64_t rows, void* y)
      : kernels_(kernels),
        layer_(layer),
        y_(y),
        width_(band.width),
        pixels_(pooled.pixels()),
        first_pixel_(first_row * pooled.width),
        count_(rows * pooled.width) {
    const Window down = layer.pool.down, across = layer.pool.across;
    if (std::max({down.size, down.stride, across.size, across.stride}) == 1) return;
    thread_local Buffer<PoolWindow> scratch;
    PoolWindow* window = windows_ = scratch.reserve(count_);
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      const int64_t top = down.begin(row), height = down.end(row, convolved.height) - top;
      for (int64_t column = 0; column < pooled.width; ++column) {
        const int64_t left = across.begin(column), width = across.end(column, convolved.width) - left;
        *window++ = {static_cast<size_t>((top - band.first) * band.width + left), static_cast<uint32_t>(height),
                     static_cast<uint32_t>(width)};
      }
    }
    square_pool_ = down.size == across.size && !down.padded() && !across.padded() ? down.size : 0;
  }

  void write(const float* sums, const int8_t* signs, size_t first, size_t neurons) const {
    const BinaryOutput output{&layer_.scale[first], &layer_.offset[first], signs + first, neurons, square_pool_};
    const auto finish = kernels_.binary.finish[layer_.threshold];
    if (layer_.y_channels_last) {
      const size_t offset = (first_pixel_ * layer_.neurons + first) * (layer_.threshold ? 1 : sizeof(float));
      return finish(output, sums, windows_, count_, width_, static_cast<char*>(y_) + offset, layer_.neurons);
    }
    thread_local Buffer<float> scratch;
    float* const by_pixel = scratch.reserve(count_ * kBinaryChunk);
    finish(output, sums, windows_, count_, width_, by_pixel, kBinaryChunk);
    const size_t offset = first * pixels_ + first_pixel_, count = count_;
    if (!layer_.threshold) {
      return kernels_.transpose(by_pixel, kBinaryChunk, count, neurons, static_cast<float*>(y_) + offset, pixels_);
    }
    for (size_t neuron = 0; neuron < neurons; ++neuron) {
      int8_t* const plane = static_cast<int8_t*>(y_) + offset + neuron * pixels_;
      for (size_t i = 0; i < count; ++i)
        plane[i] = reinterpret_cast<const int8_t*>(by_pixel)[i * kBinaryChunk + neuron];
    }
  }

 private:
  const KernelTable& kernels_;
  const BinaryDescription& layer_;
  void* y_;
  size_t width_, pixels_, first_pixel_, count_, square_pool_ = 0;
  PoolWindow* windows_ = nullptr;
};

}  // namespace

BinaryLayer::BinaryLayer(const KernelTable& kernels, BinaryDescription description, const uint8_t* weight)
    : kernels_(kernels), layer_(std::move(description)) {
  // The epilogue reads whole vectors.
  layer_.scale.resize(layer_.neurons + kernels.lanes);
  layer_.offset.resize(layer_.neurons + kernels.lanes);
  for (float scale : layer_.scale) signs_.push_back(scale < 0 ? -1 : 1);
  sums_ = (layer_.binarize == 0 || is_depthwise(layer_) ? make_real_sums : make_packed_sums)(kernels, layer_, weight);
}

BinaryLayer::~BinaryLayer() = default;

void BinaryLayer::convolve(BinaryImage x, size_t samples, void* y, const Threads& threads) const {
  const size_t x_bytes = x.extent.pixels() * layer_.channels * (x.int8 ? 1 : sizeof(float));
  const size_t y_bytes = output_extent(x.extent).pixels() * layer_.neurons * (layer_.threshold ? 1 : sizeof(float));
  const size_t weights = layer_.kernel.outputs(x.extent).pixels() * layer_.neurons * layer_.weights_per_neuron();
  threads.for_each_nested(
      samples, kManyImages, weights / sums_->weights_per_product(), [&](size_t sample, const Threads& inner) {
        const BinaryImage image{static_cast<const char*>(x.values) + sample * x_bytes, x.int8, x.extent};
        run_image(image, static_cast<char*>(y) + sample * y_bytes, inner);
      });
}

// A batch of samples is an image of one row, under a kernel of one pixel.
void BinaryLayer::multiply(const void* x, bool int8, size_t samples, void* y, const Threads& threads) const {
  const size_t x_bytes = layer_.channels * (int8 ? 1 : sizeof(float));
  const size_t y_bytes = layer_.neurons * (layer_.threshold ? 1 : sizeof(float));
  const size_t products = layer_.neurons * layer_.channels / sums_->weights_per_product();
  for_each_batch(samples, products, threads, [&](size_t first, size_t count, const Threads& inner) {
    const BinaryImage batch{static_cast<const char*>(x) + first * x_bytes, int8, {1, static_cast<int64_t>(count)}};
    run_image(batch, static_cast<char*>(y) + first * y_bytes, inner);
  });
}

void BinaryLayer::run_image(BinaryImage x, void* y, const Threads& threads) const {
  const Extent convolved = layer_.kernel.outputs(x.extent), pooled = layer_.pool.outputs(convolved);
  const Window down = layer_.pool.down;
  // Overlapping pools compute the rows between two bands twice, so their bands are taller.
  const int64_t fewest_rows = down.size > down.stride ? 4 : 1;
  const int64_t wanted_rows = std::max(fewest_rows, kBandPositions / (convolved.width * down.stride));
  const size_t bands = divide_up(pooled.height, wanted_rows), per_pass = sums_->neurons_per_pass();
  const size_t per_neuron =
      divide_up(convolved.pixels(), bands) * (1 + layer_.weights_per_neuron() / sums_->weights_per_product());
  const void* const image = sums_->read_image(x);

  threads.for_each_nested(bands, 2, per_neuron * layer_.neurons, [&](size_t index, const Threads& inner) {
    const int64_t first_row = index * pooled.height / bands, end_row = (index + 1) * pooled.height / bands;
    const int64_t top = down.begin(first_row);
    const Band band{x.extent, top, down.end(end_row - 1, convolved.height) - top, convolved.width};
    const BandWriter writer(kernels_, layer_, convolved, pooled, band, first_row, end_row - first_row, y);
    for (size_t pass = 0; pass * per_pass < layer_.neurons; ++pass) {
      const void* const patches = sums_->gather_patches(image, band, pass);
      inner.for_each(divide_up(per_pass, kBinaryChunk), per_neuron * kBinaryChunk, [&](size_t chunk) {
        thread_local Buffer<float> scratch;
        float* const sums = scratch.reserve(round_up(band.positions(), kBinaryRows) * kBinaryChunk);
        const size_t first = chunk * kBinaryChunk, count = std::min(kBinaryChunk, per_pass - first);
        sums_->sum(patches, band, pass, first, count, sums);
        writer.write(sums, signs_.data(), pass * per_pass + first, count);
      });
    }
  });
}

void max_pool(const KernelTable& kernels, const Windows& pool, const int8_t* x, size_t samples, Extent extent,
              size_t channels, int8_t* y, const Threads& threads) {
  const Extent pooled = pool.outputs(extent);
  const size_t work = pooled.width * pool.down.size * pool.across.size * (channels / 4 + 32);
  threads.for_each(samples * pooled.height, work, [&](size_t index) {
    const int8_t* image = x + index / pooled.height * extent.pixels() * channels;
    const int64_t output_row = index % pooled.height;
    for (int64_t output = 0; output < pooled.width; ++output) {
      int8_t* const to = y + (index * pooled.width + output) * channels;
      std::fill_n(to, channels, INT8_MIN);
      for (int64_t row = pool.down.begin(output_row); row < pool.down.end(output_row, extent.height); ++row) {
        for (int64_t column = pool.across.begin(output); column < pool.across.end(output, extent.width); ++column) {
          kernels.binary.max_bytes(image + (row * extent.width + column) * channels, channels, to);
        }
      }
    }
  });
}

}  // namespace mamdeploy
