#include <algorithm>
#include <stdexcept>

#include "kernels/layer.h"
#include "testing.h"

namespace mamdeploy::testing {
namespace {

struct DynamicCase {
  DynamicCase(Random& random, size_t neurons, size_t inputs)
      : bias(awkward_values(random, neurons)),
        layer{false, neurons, inputs, {}, {}, {bias.data(), nullptr, -INFINITY, -1}, 0} {
    // Weights at the ends of their range are those that would saturate, or take several places.
    const bool extreme = random() % 3 == 0;
    for (size_t i = 0; i < neurons; ++i) {
      zero.push_back(pick(random, {0, 0, 0, -128, -9, 127}));
      scale.push_back(pick(random, {0.5f, 0.003f, -0.01f}));
      const unsigned percent = pick(random, {0, 2, 10, 50, 100});
      weight.row_lengths.push_back(0);
      for (size_t j = 0; j < inputs; ++j) {
        if (random() % 100 >= percent) continue;
        weight.values.push_back(extreme ? pick(random, {-128, 127}) : static_cast<int>(random() % 256) - 128);
        weight.columns.push_back(j);
        ++weight.row_lengths.back();
      }
    }
  }

  std::vector<float> expected(const std::vector<float>& x) const {
    float lowest = 0, highest = 0;
    for (float value : x) lowest = std::min(lowest, value), highest = std::max(highest, value);
    const float step = (highest - lowest) / 255;
    std::vector<float> y(x.size() / layer.inputs * layer.neurons, NAN);
    if (!std::isfinite(step) || std::any_of(x.begin(), x.end(), [](float value) { return value != value; })) return y;
    const float x_zero = std::min(std::nearbyint(-lowest / step), 255.0f);
    for (size_t at = 0, offset = 0; at < y.size(); ++at) {
      const size_t i = at % layer.neurons;
      double sum = 0;
      if (i == 0) offset = 0;
      for (const size_t end = offset + weight.row_lengths[i]; offset < end; ++offset) {
        const float value = x[at / layer.neurons * layer.inputs + weight.columns[offset]];
        const float level = std::clamp(std::nearbyint(value / step) + x_zero, 0.0f, 255.0f);
        if (step > 0) sum += (level - x_zero) * (weight.values[offset] - zero[i]);
      }
      y[at] = static_cast<float>(sum) * (step * scale[i]) + bias[i];
    }
    return y;
  }

  std::unique_ptr<Layer> make(const KernelTable& kernels) const {
    return make_dynamic_layer(kernels, layer, weight, zero, scale);
  }

  std::vector<float> bias, zero, scale;
  LayerDescription layer;
  SparseMatrix weight;
};

const Registered dynamic("dynamic int8", 120, kByteKernels, [](const KernelTable& kernels, Random& random) {
  const bool many = random() % 40 == 0;
  const DynamicCase test(random, awkward_size(random, 130), awkward_size(random, many ? 40 : 300));
  const size_t samples = many ? kThreadedSamples : random() % 2 ? random() % 4 : awkward_size(random, 130);
  std::vector<float> x = awkward_values(random, samples * test.layer.inputs);
  if (random() % 8 == 0) {
    // A step of 1 and a zero of 101 put every other value on a tie.
    for (size_t i = 0; i < x.size(); ++i) x[i] = i == 0 ? -101 : i == 1 ? 154 : (random() % 510) / 2.0f - 101;
  }
  if (random() % 12 == 0) std::fill(x.begin(), x.end(), pick(random, {0.0f, -0.0f, 1e-45f, -1e-42f}));
  if (samples > 0 && random() % 8 == 0) x[random() % x.size()] = pick(random, {NAN, -NAN, INFINITY, -INFINITY});
  const std::vector<float> wanted = test.expected(x);
  std::vector<float> y(wanted.size(), 12345.0f);
  test.make(kernels)->run(x.data(), samples, y.data(), TwoThreads());
  return first_difference(y, wanted);
});

const Registered refused("bad dynamic layers are refused", 12, [](const KernelTable& kernels, Random& random) {
  // One weight more than a sum of 255 * 255 each allows.
  DynamicCase test(random, 1, 33026);
  const unsigned fault = random() % 3;
  test.weight = {{}, {}, {fault == 0 ? 33026 : 5}};
  for (int j = 0; j < test.weight.row_lengths[0]; ++j)
    test.weight.values.push_back(127), test.weight.columns.push_back(j);
  test.zero[0] = -128;
  if (fault == 1) test.weight.columns.back() = 33026;
  if (fault == 2) test.scale[0] = INFINITY;
  try {
    test.make(kernels);
  } catch (const std::invalid_argument&) {
    return "";
  }
  return "it was accepted";
});

}  // namespace
}  // namespace mamdeploy::testing
