// The little that the kernel tests share. They link only the kernels, so they run under emulators and
// sanitizers.
#pragma once

#include <cmath>
#include <cstdio>
#include <functional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "kernels/table.h"
#include "kernels/threads.h"

namespace mamdeploy::testing {

using Random = std::mt19937;
// Returns an empty string, or what went wrong.
using Test = std::function<std::string(const KernelTable&, Random&)>;

// Whether a test reaches a table's `bytes`, in which alone some tables differ from another.
enum Reach { kOtherKernels, kByteKernels };

struct Registered {
  Registered(const char* name, int rounds, Test test) : Registered(name, rounds, kOtherKernels, test) {}
  Registered(const char* name, int rounds, Reach reach, Test test)
      : name(name), rounds(rounds), reach(reach), test(test) {
    all().push_back(this);
  }
  static std::vector<const Registered*>& all() {
    static std::vector<const Registered*> tests;
    return tests;
  }
  const char* name;
  int rounds;
  Reach reach;
  Test test;
};

class TwoThreads final : public Threads {
  void run(void (*share)(void*, size_t), size_t shares, void* context) const override {
    const auto alternate = [=](size_t first) {
      for (size_t index = first; index < shares; index += 2) share(context, index);
    };
    std::thread other(alternate, 1);
    alternate(0);
    other.join();
  }
};

// So many that threads take whole batches on any machine, and a few are left over.
constexpr size_t kThreadedSamples = 1030;

template <class T>
T pick(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

// A size on or around a vector, a tile or a threshold of some instruction set.
inline size_t awkward_size(Random& random, size_t most) {
  const size_t size = pick<size_t>(random, {2, 4, 8, 16, 24, 32, 48, 64, 100, 128, 256, 600, 1100}) + random() % 3 - 1;
  return size <= most ? size : awkward_size(random, most);
}

// Values from one of several distributions, each of which takes early exit down another path.
inline std::vector<float> awkward_values(Random& random, size_t count) {
  const int magnitudes = random() % 7, signs = random() % 5, zeros = random() % 4;
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) {
    const float gaussian = std::fabs(normal(random));
    const float by_kind[] = {gaussian,
                             gaussian / (std::fabs(normal(random)) + 1e-3f),
                             1.0f,
                             1.0f + (random() % 64) / 1024.0f,
                             static_cast<float>(random() % 4),
                             std::ldexp(gaussian, static_cast<int>(random() % 200) - 150),
                             gaussian};
    const bool negative = signs == 1 || (signs == 2 && random() % 50 == 0) || (signs > 2 && random() % 2);
    const bool zero = (zeros == 0 && random() % 2) || (zeros == 1 && random() % 20);
    value = (zero ? 0.0f : by_kind[magnitudes]) * (negative ? -1 : 1);
  }
  return values;
}

// Equal up to the sign of zero and the payload of NaN.
template <class T>
std::string first_difference(const std::vector<T>& actual, const std::vector<T>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] == expected[i] || (actual[i] != actual[i] && expected[i] != expected[i])) continue;
    char text[96];
    std::snprintf(text, sizeof text, "output %zu is %.9g, not %.9g", i, double(actual[i]), double(expected[i]));
    return text;
  }
  return "";
}

}  // namespace mamdeploy::testing
