#include <algorithm>

#include "kernels/binary_layer.h"
#include "testing.h"

namespace mamdeploy::testing {
namespace {

Window random_window(Random& random, int64_t most, bool is_pool) {
  Window window{1 + static_cast<int64_t>(random() % most), pick<int64_t>(random, {1, 1, 2, 3})};
  if (!is_pool) window.dilation = pick(random, {1, 1, 2});
  if (random() % 2) {
    window.before = random() % (window.size + !is_pool);
    window.after = random() % (window.size + !is_pool);
  }
  return window;
}

// An image size that leaves the pool at least one window.
int64_t random_side(Random& random, const Window& kernel, const Window& pool) {
  return (pool.size - 1) * kernel.stride + kernel.span() + random() % 7;
}

struct Case {
  Case(Random& random, BinaryDescription description, Extent extent, size_t samples)
      : layer(description), extent(extent), samples(samples), x(samples * extent.pixels() * layer.channels) {
    layer.binarize = pick(random, {-1, 0, 1, 1});
    layer.threshold = random() % 2;
    int8 = layer.binarize != 0 && random() % 2;
    // All ones against all zeros is the most that the counters must hold.
    const bool extreme = random() % 4 == 0;
    for (float& value : x) value = extreme ? 1 : pick(random, {-2.0f, -1.0f, -0.0f, 0.0f, 1.0f, 3.0f});
    if (layer.binarize != 0 && !int8) x[random() % x.size()] = pick(random, {NAN, 1e-45f, -1e-45f});
    weight.resize(layer.neurons * ((layer.weights_per_neuron() + 7) / 8));
    for (uint8_t& byte : weight) byte = extreme ? 0 : random();
    for (size_t i = 0; i < layer.neurons; ++i) {
      layer.scale.push_back(pick(random, {-1.0f, 1.0f}) * (layer.threshold ? 1 : 0.3f));
      layer.offset.push_back(pick(random, {-3.0f, 0.0f, 1.0f, 2.5f, layer.threshold ? INFINITY : 7}));
    }
  }

  static size_t index(bool last, Extent extent, size_t channels, size_t sample, int64_t row, int64_t column,
                      size_t channel) {
    const size_t pixel = row * extent.width + column;
    return sample * extent.pixels() * channels +
           (last ? pixel * channels + channel : channel * extent.pixels() + pixel);
  }

  float input(size_t sample, int64_t row, int64_t column, size_t channel) const {
    if (row < 0 || row >= extent.height || column < 0 || column >= extent.width) return layer.pad_value;
    const float value = x[index(layer.x_channels_last, extent, layer.channels, sample, row, column, channel)];
    if (layer.binarize == 0) return value;
    return value > 0 ? 1 : value == 0 ? layer.binarize : -1;
  }

  float sum(size_t sample, int64_t row, int64_t column, size_t neuron) const {
    const Window down = layer.kernel.down, across = layer.kernel.across;
    const size_t channels = layer.group_channels(), first = neuron / (layer.neurons / layer.groups) * channels;
    const uint8_t* bits = &weight[neuron * (weight.size() / layer.neurons)];
    float total = 0;
    size_t bit = 0;
    for (int64_t i = 0; i < down.size; ++i) {
      for (int64_t j = 0; j < across.size; ++j) {
        for (size_t channel = first; channel < first + channels; ++channel, ++bit) {
          const float value =
              input(sample, down.origin(row) + i * down.dilation, across.origin(column) + j * across.dilation, channel);
          total += bits[bit / 8] >> bit % 8 & 1 ? value : -value;
        }
      }
    }
    return total;
  }

  float output(size_t sample, int64_t row, int64_t column, size_t neuron) const {
    const Extent convolved = layer.kernel.outputs(extent);
    float highest = -INFINITY;
    for (int64_t i = layer.pool.down.begin(row); i < layer.pool.down.end(row, convolved.height); ++i) {
      for (int64_t j = layer.pool.across.begin(column); j < layer.pool.across.end(column, convolved.width); ++j) {
        highest = std::max(highest, sum(sample, i, j, neuron));
      }
    }
    const float scale = layer.scale[neuron], offset = layer.offset[neuron];
    return !layer.threshold ? highest * scale + offset : highest >= offset ? scale : -scale;
  }

  std::string check(const KernelTable& kernels, bool dense) const {
    const BinaryLayer tested(kernels, layer, weight.data());
    const Extent pooled = tested.output_extent(extent);
    std::vector<float> wanted(samples * pooled.pixels() * layer.neurons), y(wanted.size(), 12345.0f);
    for (size_t i = 0; i < wanted.size(); ++i) {
      const size_t neuron = i % layer.neurons, pixel = i / layer.neurons % pooled.pixels(),
                   sample = i / layer.neurons / pooled.pixels();
      const int64_t row = pixel / pooled.width, column = pixel % pooled.width;
      wanted[index(layer.y_channels_last, pooled, layer.neurons, sample, row, column, neuron)] =
          output(sample, row, column, neuron);
    }
    std::vector<int8_t> x_bytes(x.begin(), int8 ? x.end() : x.begin()), y_bytes(layer.threshold ? y.size() : 0);
    const void* from = int8 ? static_cast<const void*>(x_bytes.data()) : x.data();
    void* to = layer.threshold ? static_cast<void*>(y_bytes.data()) : y.data();
    if (dense) {
      tested.multiply(from, int8, samples, to, TwoThreads());
    } else {
      tested.convolve({from, int8, extent}, samples, to, TwoThreads());
    }
    std::copy(y_bytes.begin(), y_bytes.end(), y.begin());
    return first_difference(y, wanted);
  }

  BinaryDescription layer;
  Extent extent;
  size_t samples;
  bool int8;
  std::vector<float> x;
  std::vector<uint8_t> weight;
};

const Registered dense("binary dense", 150, [](const KernelTable& kernels, Random& random) {
  BinaryDescription layer{};
  const bool long_rows = random() % 15 == 0;
  layer.channels = long_rows ? 70001 : awkward_size(random, 1200);
  layer.neurons = long_rows ? 3 : awkward_size(random, 260);
  const size_t samples = layer.channels * layer.neurons > 20000 ? 1 + random() % 7 : awkward_size(random, 70);
  return Case(random, layer, {1, 1}, samples).check(kernels, true);
});

const Registered batches("binary batches", 1, [](const KernelTable& kernels, Random& random) {
  BinaryDescription layer{};
  layer.channels = 100, layer.neurons = 67;
  return Case(random, layer, {1, 1}, kThreadedSamples).check(kernels, true);
});

const Registered convolution("binary convolution", 300, [](const KernelTable& kernels, Random& random) {
  BinaryDescription layer{};
  const bool depthwise = random() % 5 == 0;
  layer.groups = depthwise ? awkward_size(random, 130) : pick(random, {1, 1, 1, 2, 3});
  layer.channels =
      layer.groups * (depthwise ? 1 : pick(random, {1, 1, 2, 3, 3, 8, 31, 32, 33, 48, 63, 64, 65, 128, 129}));
  layer.neurons = layer.groups * (depthwise ? 1 : awkward_size(random, layer.channels > 8 ? 9 : 130));
  layer.pad_value = pick(random, {-1, 0, 0, 1});
  layer.x_channels_last = random() % 2, layer.y_channels_last = random() % 2;
  layer.kernel = {random_window(random, 3, false), random_window(random, 3, false)};
  if (random() % 2)
    layer.pool = random() % 2 ? Windows{{2, 2}, {2, 2}}
                              : Windows{random_window(random, 3, true), random_window(random, 3, true)};
  const Extent extent{random_side(random, layer.kernel.down, layer.pool.down),
                      random_side(random, layer.kernel.across, layer.pool.across)};
  return Case(random, layer, extent, pick(random, {1, 1, 1, 2, 2, 9})).check(kernels, false);
});

const Registered pooling("binary pooling", 40, [](const KernelTable& kernels, Random& random) {
  // Pooling signs equals a depthwise layer that pools them under weights of +1.
  BinaryDescription layer{};
  layer.channels = layer.neurons = layer.groups = awkward_size(random, 130);
  layer.pool = {random_window(random, 3, true), random_window(random, 3, true)};
  Case test(random, layer, {random_side(random, {}, layer.pool.down), random_side(random, {}, layer.pool.across)}, 2);
  std::vector<int8_t> x;
  for (float& value : test.x) x.push_back(value = random() % 5 ? -1 : 1);
  std::fill(test.weight.begin(), test.weight.end(), 1);
  test.layer.threshold = false, test.layer.scale.assign(layer.neurons, 1), test.layer.offset.assign(layer.neurons, 0);
  const Extent pooled = layer.pool.outputs(test.extent);
  std::vector<int8_t> y(2 * pooled.pixels() * layer.channels), wanted;
  for (size_t i = 0; i < y.size(); ++i) {
    const size_t pixel = i / layer.channels % pooled.pixels();
    wanted.push_back(test.output(2 * i / y.size(), pixel / pooled.width, pixel % pooled.width, i % layer.channels));
  }
  max_pool(kernels, layer.pool, x.data(), 2, test.extent, layer.channels, y.data(), TwoThreads());
  return first_difference(y, wanted);
});

}  // namespace
}  // namespace mamdeploy::testing
