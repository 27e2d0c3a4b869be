#include "kernels/training.h"

#include "testing.h"

namespace mamdeploy::testing {
namespace {

struct Step {
  Step(size_t samples, size_t neurons, size_t inputs, float filler)
      : y(samples * neurons, filler),
        x_gradient(samples * inputs, filler),
        weight_gradient(neurons * inputs, filler),
        winners(2 * samples * neurons, static_cast<int32_t>(filler)) {}

  std::vector<float> y, x_gradient, weight_gradient;
  std::vector<int32_t> winners;
};

Step by_plain_loops(const MamFactors& layer, const float* y_gradient) {
  Step step(layer.samples, layer.neurons, layer.inputs, 0);
  for (size_t at = 0; at < step.y.size(); ++at) {
    const size_t sample = at / layer.neurons * layer.inputs, neuron = at % layer.neurons * layer.inputs;
    const float *x = layer.x + sample, *weight = layer.weight + neuron;
    size_t high = 0, low = 0;
    float highest = weight[0] * x[0], lowest = highest;
    bool finite = true;
    for (size_t j = 0; j < layer.inputs; ++j) {
      const float product = weight[j] * x[j];
      finite &= std::isfinite(weight[j]) && std::isfinite(x[j]);
      if (product > highest) highest = product, high = j;
      if (product < lowest) lowest = product, low = j;
    }
    if (!finite) high = low = 0;
    step.y[at] = finite ? highest + lowest : NAN;
    step.winners[at] = high;
    step.winners[step.y.size() + at] = low;
    for (const size_t winner : {high, low}) {
      step.x_gradient[sample + winner] += y_gradient[at] * weight[winner];
      step.weight_gradient[neuron + winner] += y_gradient[at] * x[winner];
    }
  }
  return step;
}

const Registered training("MAM training", 200, [](const KernelTable& kernels, Random& random) {
  const size_t samples = awkward_size(random, 300), neurons = awkward_size(random, 70);
  const size_t inputs = awkward_size(random, std::max<size_t>(9, 150'000 / (samples * neurons)));
  auto x = awkward_values(random, samples * inputs), weight = awkward_values(random, neurons * inputs);
  for (auto* values : {&x, &weight}) {
    if (random() % 4 == 0) (*values)[random() % values->size()] = pick(random, {NAN, INFINITY, -INFINITY, 3e38f});
  }
  const auto y_gradient = awkward_values(random, samples * neurons);
  const MamFactors layer{x.data(), weight.data(), samples, neurons, inputs};
  const Step expected = by_plain_loops(layer, y_gradient.data());

  Step step(samples, neurons, inputs, -7);
  const Threads one;
  const TwoThreads two;
  const Threads& threads = random() % 2 ? one : two;
  mam_forward(kernels, layer, step.y.data(), step.winners.data(), threads);
  const std::string fault = first_difference(step.y, expected.y) + first_difference(step.winners, expected.winners);
  if (!fault.empty()) return "forward: " + fault;
  mam_backward(layer, step.winners.data(), y_gradient.data(), step.x_gradient.data(), nullptr, threads);
  mam_backward(layer, step.winners.data(), y_gradient.data(), nullptr, step.weight_gradient.data(), threads);
  return first_difference(step.x_gradient, expected.x_gradient) +
         first_difference(step.weight_gradient, expected.weight_gradient);
});

}  // namespace
}  // namespace mamdeploy::testing
