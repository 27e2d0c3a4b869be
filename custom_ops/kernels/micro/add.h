// The requantised sum of two uint8 tensors.
#pragma once

#include "kernels/micro/finish.h"

namespace mamdeploy {
namespace {

// Each of a word's four bytes stays in its lane, so nothing is shuffled.
inline void add_bytes(WeightedSum sum, const Epilogue& epilogue, const uint8_t* a, const uint8_t* b, size_t count,
                      uint8_t* y) {
  const Requantizer requantize(epilogue);
  const float scale = *epilogue.scale;
  const auto add = [&](Words first, Words second) MAMDEPLOY_INLINE_LAMBDA {
    Words result{};
    MAMDEPLOY_UNROLL
    for (int shift = 0; shift < 32; shift += 8) {
      const auto byte = [&](Words four) { return __builtin_convertvector((Ints)(four >> shift & 0xff), Floats); };
      const Floats partial = multiply_add(byte(first), splat(sum.a_weight), splat(sum.start));
      result |= (Words)requantize(multiply_add(byte(second), splat(sum.b_weight), partial) * scale) << shift;
    }
    return result;
  };
  size_t at = 0;
  for (; at + kVectorBytes <= count; at += kVectorBytes) store(y + at, add(load<Words>(a + at), load<Words>(b + at)));
  Words first{}, second{};
  std::memcpy(&first, a + at, count - at);
  std::memcpy(&second, b + at, count - at);
  const Words last = add(first, second);
  std::memcpy(y + at, &last, count - at);
}

}  // namespace
}  // namespace mamdeploy
