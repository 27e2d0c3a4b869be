#include "kernels/layer.h"

#include <algorithm>
#include <stdexcept>

#include "testing.h"

namespace mamdeploy::testing {
namespace {

// Rows from one distribution, or each from its own.
std::vector<float> awkward_matrix(Random& random, size_t rows, size_t columns) {
  if (random() % 3) return awkward_values(random, rows * columns);
  std::vector<float> matrix;
  for (size_t row = 0; row < rows; ++row) {
    for (float value : awkward_values(random, columns)) matrix.push_back(value);
  }
  return std::vector<float>(matrix.begin(), matrix.end());
}

// A random layer with its samples. Integers are held as floats too, and x as its distance from x_zero.
struct Case {
  Case(Random& random, bool mam, bool int8, size_t neurons, size_t inputs, size_t samples)
      : layer{mam, neurons, inputs, {}, {}, {nullptr, nullptr, pick(random, {-INFINITY, -INFINITY, 0.0f}), -1}, 0},
        samples(samples),
        weight(awkward_matrix(random, neurons, inputs)),
        x(awkward_matrix(random, samples, inputs)),
        bias(awkward_values(random, neurons)) {
    layer.epilogue.bias = bias.data();
    if (mam) choose_starts(random, int8 ? 32767 : INFINITY, int8 ? 1000 : 0.5f);
    if (int8) {
      quantize(random);
      return;
    }
    // Small integers add up exactly in any order.
    if (!mam) to_integers(weight, 3, -9, 9), to_integers(x, 3, -9, 9);
    if (random() % 5 == 0) x[random() % x.size()] = pick(random, {NAN, INFINITY, -INFINITY, mam ? 3e38f : NAN});
  }

  static void to_integers(std::vector<float>& values, float gain, float least, float most) {
    for (float& value : values) value = std::clamp(std::round(value * gain), least, most);
  }

  void choose_starts(Random& random, float never, float unit) {
    const bool plain = random() % 3;
    for (size_t i = 0; i < layer.neurons; ++i) {
      layer.max_start.push_back(plain ? -never : pick(random, {-never, -unit, 0.0f, 3 * unit}));
      layer.min_start.push_back(plain ? never : pick(random, {never, unit, 0.0f, -3 * unit}));
    }
  }

  void quantize(Random& random) {
    layer.x_zero = pick(random, {0, 0, 7, 128, 255});
    to_integers(weight, 80, -128, 127);
    to_integers(x, 150, -layer.x_zero, 255 - layer.x_zero);
    for (size_t i = 0; i < layer.neurons; ++i) {
      int_bias.push_back(static_cast<int>(random() % 2001) - 1000);
      scale.push_back(pick(random, {0.5f, 1 / 256.0f, 0.001f, -0.01f}));
    }
    layer.epilogue = {int_bias.data(), scale.data(), layer.epilogue.least_output, pick(random, {-1, 0, 101})};
  }

  // Makes rows empty, short and long; full ones remain.
  SparseMatrix prune(Random& random) {
    SparseMatrix matrix;
    for (size_t i = 0; i < layer.neurons; ++i) {
      const unsigned percent = pick(random, {0, 2, 2, 10, 50, 100});
      matrix.row_lengths.push_back(0);
      for (size_t j = 0; j < layer.inputs; ++j) {
        float& value = weight[i * layer.inputs + j];
        if (random() % 100 >= percent) {
          value = 0;
          continue;
        }
        matrix.values.push_back(value);
        matrix.columns.push_back(j);
        ++matrix.row_lengths.back();
      }
    }
    return matrix;
  }

  float expected(const float* sample, size_t i) const {
    float highest = layer.mam ? layer.max_start[i] : 0, lowest = layer.mam ? layer.min_start[i] : 0;
    double sum = 0;
    for (size_t j = 0; j < layer.inputs; ++j) {
      if (!std::isfinite(sample[j])) return NAN;
      const float product = weight[i * layer.inputs + j] * sample[j];
      highest = std::max(highest, product), lowest = std::min(lowest, product), sum += product;
    }
    if (layer.mam) sum = highest + lowest;
    const float real =
        layer.int8() ? static_cast<float>(sum + int_bias[i]) * scale[i] : static_cast<float>(sum) + bias[i];
    const float y = std::max(real, layer.epilogue.least_output);
    return layer.epilogue.y_zero < 0 ? y : std::clamp(std::nearbyint(y) + layer.epilogue.y_zero, 0.0f, 255.0f);
  }

  std::string check(const Layer& tested) const {
    std::vector<float> wanted(samples * layer.neurons), y(wanted.size(), 12345.0f);
    for (size_t i = 0; i < wanted.size(); ++i)
      wanted[i] = expected(&x[i / layer.neurons * layer.inputs], i % layer.neurons);
    std::vector<uint8_t> x_bytes(layer.int8() ? x.size() : 0), y_bytes(layer.epilogue.y_zero < 0 ? 0 : y.size());
    for (size_t i = 0; i < x_bytes.size(); ++i) x_bytes[i] = x[i] + layer.x_zero;
    tested.run(layer.int8() ? static_cast<const void*>(x_bytes.data()) : x.data(), samples,
               y_bytes.empty() ? static_cast<void*>(y.data()) : y_bytes.data(), TwoThreads());
    std::copy(y_bytes.begin(), y_bytes.end(), y.begin());
    return first_difference(y, wanted);
  }

  LayerDescription layer;
  size_t samples;
  std::vector<float> weight, x, bias, scale;
  std::vector<int32_t> int_bias;
};

Case threaded_case(Random& random, bool mam, bool int8) { return Case(random, mam, int8, 67, 70, kThreadedSamples); }

Case awkward_case(Random& random, bool mam, bool int8) {
  if (random() % 100 == 0) return threaded_case(random, mam, int8);
  const size_t neurons = awkward_size(random, 130), inputs = awkward_size(random, neurons > 70 ? 300 : 1200);
  return Case(random, mam, int8, neurons, inputs, random() % 2 ? 1 + random() % 3 : awkward_size(random, 70));
}

const Registered dense_mam("MAM", 400, [](const KernelTable& kernels, Random& random) {
  const Case test = awkward_case(random, true, false);
  return test.check(*make_mam_layer(kernels, test.layer, test.weight.data(), random() % 6 != 0));
});

std::string check_dense_int8(const KernelTable& kernels, const Case& test) {
  const std::vector<int8_t> weight(test.weight.begin(), test.weight.end());
  return test.check(*make_int8_layer(kernels, test.layer, weight.data(), true));
}

const Registered int8_mam("int8 MAM", 60, [](const KernelTable& kernels, Random& random) {
  return check_dense_int8(kernels, awkward_case(random, true, true));
});

const Registered int8_gemm("int8 Gemm", 60, kByteKernels, [](const KernelTable& kernels, Random& random) {
  return check_dense_int8(kernels, awkward_case(random, false, true));
});

const Registered int8_batches("int8 batches", 1, kByteKernels, [](const KernelTable& kernels, Random& random) {
  const Case mam = threaded_case(random, true, true), gemm = threaded_case(random, false, true);
  return check_dense_int8(kernels, mam) + check_dense_int8(kernels, gemm);
});

const Registered sparse("sparse", 300, [](const KernelTable& kernels, Random& random) {
  const bool mam = random() % 2, int8 = random() % 2;
  // Over 65,536 inputs need wide columns.
  Case test = random() % 40 ? awkward_case(random, mam, int8) : Case(random, true, int8, 9, 66000, 1);
  const SparseMatrix matrix = test.prune(random);
  return test.check(*make_sparse_layer(kernels, test.layer, matrix));
});

const Registered corrupt("corrupt indices are refused", 50, [](const KernelTable& kernels, Random& random) {
  Case test(random, random() % 2, random() % 2, 40, 20, 1);
  SparseMatrix matrix = test.prune(random);
  auto& indices = random() % 2 ? matrix.columns : matrix.row_lengths;
  indices[random() % indices.size()] = pick(random, {-1, 21, INT32_MAX, INT32_MIN});
  try {
    make_sparse_layer(kernels, test.layer, matrix);
  } catch (const std::invalid_argument&) {
    return "";
  }
  return "it was accepted";
});

}  // namespace
}  // namespace mamdeploy::testing
