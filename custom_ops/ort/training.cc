// The training kernels as plain C functions, which mamdeploy.torch calls through ctypes.
#include "kernels/training.h"

#include "ort/entry_points.h"

namespace mamdeploy {

// torch_parallel_for, from PyTorch's stable C interface. Threads of our own would compete with its pool, which
// spins between tasks.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, void (*)(int64_t, int64_t, void*), void*);

namespace {

class TorchThreads : public Threads {
 public:
  explicit TorchThreads(ParallelFor parallel_for) : parallel_for_(parallel_for) {}

 private:
  void run(void (*share)(void*, size_t), size_t shares, void* context) const override {
    // PyTorch deals out equal ranges, but early exit makes shares unequal.
    std::atomic<size_t> next{0};
    auto work = [&] {
      for (size_t index; (index = next++) < shares;) share(context, index);
    };
    parallel_for_(0, shares, 1, [](int64_t, int64_t, void* self) { (*static_cast<decltype(work)*>(self))(); }, &work);
    // Nothing is left, unless the pool failed to start.
    work();
  }

  ParallelFor parallel_for_;
};

}  // namespace

MAMDEPLOY_EXPORT int mamdeploy_mam_forward(const float* x, const float* weight, float* y, int32_t* winners,
                                           size_t samples, size_t neurons, size_t inputs, ParallelFor parallel_for,
                                           char* error, size_t capacity) {
  return report_failure(error, capacity, [&] {
    mam_forward(choose_table(), {x, weight, samples, neurons, inputs}, y, winners, TorchThreads(parallel_for));
  });
}

MAMDEPLOY_EXPORT int mamdeploy_mam_backward(const float* x, const float* weight, const int32_t* winners,
                                            const float* y_gradient, float* x_gradient, float* weight_gradient,
                                            size_t samples, size_t neurons, size_t inputs, ParallelFor parallel_for,
                                            char* error, size_t capacity) {
  return report_failure(error, capacity, [&] {
    mam_backward({x, weight, samples, neurons, inputs}, winners, y_gradient, x_gradient, weight_gradient,
                 TorchThreads(parallel_for));
  });
}

}  // namespace mamdeploy
