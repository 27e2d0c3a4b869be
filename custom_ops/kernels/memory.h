// Aligned storage for packed weights, and scratch memory for a run.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>

namespace mamdeploy {

constexpr size_t divide_up(size_t count, size_t unit) { return (count + unit - 1) / unit; }
constexpr size_t round_up(size_t count, size_t unit) { return divide_up(count, unit) * unit; }

// Uninitialised elements that start on a cache line.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t count) { reserve(count); }

  // Grows to at least `count` elements, dropping the contents if it does.
  T* reserve(size_t count) {
    if (count <= capacity_ && data_) return data();
    constexpr size_t kCacheLine = 64, kHugePage = size_t{2} << 20;
    const size_t bytes = count * sizeof(T);
    const size_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
    void* memory = nullptr;
    if (posix_memalign(&memory, alignment, bytes + 1) != 0) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
    // Early exit jumps through the weights, and would miss the TLB on small pages.
    if (alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    data_.reset(static_cast<T*>(memory));
    capacity_ = count;
    return data();
  }

  T* data() const { return data_.get(); }
  T& operator[](size_t index) const { return data()[index]; }

 private:
  struct Free {
    void operator()(T* memory) const { std::free(memory); }
  };
  std::unique_ptr<T, Free> data_;
  size_t capacity_ = 0;
};

}  // namespace mamdeploy
