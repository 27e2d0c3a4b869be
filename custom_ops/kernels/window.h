// A window that slides along one axis of an image: a convolution's kernel, or a pool.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace mamdeploy {

struct Window {
  // Sizes beyond this are no image's, and it keeps every product of two within int64.
  static constexpr int64_t kLargest = 1 << 16;

  int64_t size = 1, stride = 1, dilation = 1, before = 0, after = 0;

  int64_t span() const { return (size - 1) * dilation + 1; }
  // Where the window of an output begins, which is negative inside the padding.
  int64_t origin(int64_t output) const { return output * stride - before; }
  bool padded() const { return before > 0 || after > 0; }

  int64_t outputs(int64_t inputs) const {
    if (inputs < 1 || inputs + before + after < span()) {
      throw std::invalid_argument("an axis of " + std::to_string(inputs) + " is too short for a window of " +
                                  std::to_string(span()));
    }
    return (inputs + before + after - span()) / stride + 1;
  }

  // The inputs that a pool's window covers.
  int64_t begin(int64_t output) const { return std::max<int64_t>(0, origin(output)); }
  int64_t end(int64_t output, int64_t inputs) const { return std::min(inputs, origin(output) + size); }
};

struct Extent {
  int64_t height, width;
  size_t pixels() const { return height * width; }
};

struct Windows {
  Window down, across;

  Extent padded(Extent image) const {
    return {image.height + down.before + down.after, image.width + across.before + across.after};
  }

  Extent outputs(Extent image) const {
    // Memory and time follow the padded image, so a small file must not make it vast.
    if (padded(image).pixels() > 16 * image.pixels() + Window::kLargest)
      throw std::invalid_argument("the pads are too large for the image");
    return {down.outputs(image.height), across.outputs(image.width)};
  }
};

}  // namespace mamdeploy
