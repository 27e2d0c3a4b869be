#include "kernels/mam_layer.h"
#include "testing.h"

namespace mamdeploy::testing {
namespace {

std::vector<float> plain_mam(const MamParameters& layer, const std::vector<float>& x) {
  std::vector<float> y;
  for (size_t first = 0; first < x.size(); first += layer.inputs) {
    const float* sample = &x[first];
    const bool finite = std::all_of(sample, sample + layer.inputs, [](float value) { return std::isfinite(value); });
    for (size_t i = 0; i < layer.neurons; ++i) {
      float highest = layer.max_start[i], lowest = layer.min_start[i];
      for (size_t j = 0; j < layer.inputs; ++j) {
        highest = std::max(highest, layer.weight[i * layer.inputs + j] * sample[j]);
        lowest = std::min(lowest, layer.weight[i * layer.inputs + j] * sample[j]);
      }
      y.push_back(finite ? std::max((highest + lowest) + layer.bias[i], layer.least_output) : NAN);
    }
  }
  return y;
}

// Rows from one distribution, or each from its own.
std::vector<float> awkward_matrix(Random& random, size_t rows, size_t columns) {
  if (random() % 3) return awkward_values(random, rows * columns);
  std::vector<float> matrix;
  for (size_t row = 0; row < rows; ++row) {
    for (float value : awkward_values(random, columns)) matrix.push_back(value);
  }
  return std::vector<float>(matrix.begin(), matrix.end());
}

std::string check_layer(const KernelTable& kernels, Random& random, size_t neurons, size_t inputs, size_t samples) {
  const auto weight = awkward_matrix(random, neurons, inputs), bias = awkward_values(random, neurons);
  auto x = awkward_matrix(random, samples, inputs);
  if (random() % 5 == 0) x[random() % x.size()] = pick(random, {NAN, INFINITY, -INFINITY, 3e38f});
  std::vector<float> max_start(neurons, -INFINITY), min_start(neurons, INFINITY);
  if (random() % 3 == 0) {
    for (float& start : max_start) start = pick(random, {-INFINITY, -0.5f, 0.0f, 1.5f});
    for (float& start : min_start) start = pick(random, {INFINITY, 0.5f, 0.0f, -1.5f});
  }
  const MamParameters layer{weight.data(),
                            bias.data(),
                            max_start.data(),
                            min_start.data(),
                            neurons,
                            inputs,
                            pick(random, {-INFINITY, -INFINITY, 0.0f})};
  std::vector<float> y(samples * neurons, 12345.0f);
  MamLayer(kernels, layer, /*pack=*/random() % 6 != 0).run(x.data(), samples, y.data(), TwoThreads());
  return first_difference(y, plain_mam(layer, x));
}

const Registered equals_brute_force("MAM equals brute force", 500, [](const KernelTable& kernels, Random& random) {
  const size_t neurons = awkward_size(random, 70), inputs = awkward_size(random, 1200);
  return check_layer(kernels, random, neurons, inputs, random() % 2 ? 1 + random() % 3 : awkward_size(random, 70));
});

const Registered many_batches("MAM on many batches", 4, [](const KernelTable& kernels, Random& random) {
  return check_layer(kernels, random, 67, 70, 1030);
});

const Registered sign_rules("Sign", 100, [](const KernelTable& kernels, Random& random) {
  std::vector<float> x(awkward_size(random, 200)), y(x.size()), expected;
  const bool zero_is_positive = random() % 2;
  for (float& value : x) {
    value = pick(random, {0.0f, -0.0f, 1e-45f, -1e-45f, 2.0f, -2.0f, INFINITY, -INFINITY, NAN});
    expected.push_back(value > 0 || (value == 0 && zero_is_positive) ? 1 : -1);
  }
  kernels.sign(x.data(), x.size(), zero_is_positive, y.data());
  return first_difference(y, expected);
});

}  // namespace
}  // namespace mamdeploy::testing
