// The host's thread pool, as layers see it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <new>

namespace mamdeploy {

// The base class runs everything on the calling thread.
class Threads {
 public:
  virtual ~Threads() = default;

  // Calls `task(i)` for each i below `count`, where one call costs about `products` multiplications.
  template <class Task>
  void for_each(size_t count, size_t products, Task task) const {
    const size_t shares = std::min({count, count * products / kProductsPerShare, kMostShares});
    if (shares < 2) {
      for (size_t i = 0; i < count; ++i) task(i);
      return;
    }
    std::atomic<bool> out_of_memory{false};
    auto share = [&](size_t index) {
      // Nothing may unwind through the pool, and tasks throw only when scratch memory runs out.
      try {
        for (size_t i = index * count / shares; i < (index + 1) * count / shares; ++i) task(i);
      } catch (const std::bad_alloc&) {
        out_of_memory = true;
      }
    };
    run([](void* context, size_t index) { (*static_cast<decltype(share)*>(context))(index); }, shares, &share);
    if (out_of_memory) throw std::bad_alloc();
  }

  // Calls `task(i, threads)`. From `many` tasks up each gets one thread; fewer run in turn and share them all.
  template <class Task>
  void for_each_nested(size_t count, size_t many, size_t products, Task task) const {
    const Threads serial;
    (count >= many ? *this : serial).for_each(count, products, [&](size_t i) {
      task(i, count >= many ? serial : *this);
    });
  }

 protected:
  virtual void run(void (*share)(void*, size_t), size_t shares, void* context) const {
    for (size_t index = 0; index < shares; ++index) share(context, index);
  }

 private:
  // The pool has no cost model, and waking it pays from about 10 µs of work.
  static constexpr size_t kProductsPerShare = 100'000;
  static constexpr size_t kMostShares = 64;
};

}  // namespace mamdeploy
