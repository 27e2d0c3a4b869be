#include <algorithm>

#include "testing.h"

namespace mamdeploy::testing {
namespace {

const Registered add("Int8Add", 100, [](const KernelTable& kernels, Random& random) {
  const int a_weight = pick(random, {1, -3, 1 << 15}), b_weight = pick(random, {0, 2, 31000, -(1 << 15)});
  const int a_zero = pick(random, {0, 99, 255}), b_zero = pick(random, {0, 128, 255});
  const float scale = pick(random, {0.5f, 1.0f / (1 << 16), -1e-5f, 1e38f});
  const Epilogue epilogue{nullptr, &scale, pick(random, {-INFINITY, 0.0f}), pick(random, {0, 101})};
  std::vector<uint8_t> a(awkward_size(random, 300)), b(a.size()), y(a.size());
  std::vector<float> expected;
  for (size_t i = 0; i < a.size(); ++i) {
    a[i] = random(), b[i] = random();
    const float real = (a_weight * (a[i] - a_zero) + b_weight * (b[i] - b_zero)) * scale;
    expected.push_back(std::clamp(std::nearbyint(std::max(real, epilogue.least_output)) + epilogue.y_zero, 0.f, 255.f));
  }
  const WeightedSum sum{float(a_weight), float(b_weight), float(-a_weight * a_zero - b_weight * b_zero)};
  kernels.add_bytes(sum, epilogue, a.data(), b.data(), a.size(), y.data());
  return first_difference({y.begin(), y.end()}, expected);
});

}  // namespace
}  // namespace mamdeploy::testing
