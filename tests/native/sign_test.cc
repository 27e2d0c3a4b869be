#include "testing.h"

namespace mamdeploy::testing {
namespace {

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
