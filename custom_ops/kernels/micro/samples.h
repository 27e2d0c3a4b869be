// Scans of one sample: its range, and which of its inputs are large.
#pragma once

#include "kernels/arguments.h"
#include "simd/vector.h"

namespace mamdeploy {
namespace {

MAMDEPLOY_INLINE Ints is_non_finite(Floats values) { return (Ints)abs(values) > 0x7f7fffff; }

inline bool all_finite(const float* x, size_t count) {
  Ints non_finite{};
  for_each_vector(x, count, 0.0f, [&](Floats values, size_t) { non_finite |= is_non_finite(values); });
  return !any(non_finite);
}

inline SampleSummary summarize(const float* x, size_t count) {
  Floats highest = splat(x[0]), lowest = highest, smallest = splat(kInfinity), squares{};
  Ints zero{}, non_finite{};
  const auto include = [&](Floats values) {
    highest = max(highest, values);
    lowest = min(lowest, values);
    smallest = min(smallest, (Floats)((Ints)abs(values) | ((values == 0.0f) & (Ints)splat(kInfinity))));
    squares += values * values;
    zero |= values == 0.0f;
    non_finite |= is_non_finite(values);
  };
  for (size_t offset = 0; offset + kLanes < count; offset += kLanes) include(load(x + offset));
  include(count >= kLanes ? load(x + count - kLanes) : load_first(x, count, x[0]));
  const float sum = fold(squares, [](Floats a, Floats b) { return a + b; });
  return {highest_lane(highest), lowest_lane(lowest), lowest_lane(smallest), sum, any(zero), !any(non_finite)};
}

inline size_t collect(const float* x, size_t count, float floor, Entry* to) {
  Entry* next = to;
  // 64 inputs to a mask, because each run of the inner loop ends in a mispredicted branch.
  for (size_t first = 0; first < count; first += 64) {
    uint64_t mask = 0;
    for_each_vector(x + first, lesser<size_t>(64, count - first), 0.0f, [&](Floats values, size_t offset) {
      mask |= uint64_t{greater_bits(abs(values), splat(floor))} << offset;
    });
    for (; mask != 0; mask &= mask - 1) {
      const uint32_t index = first + __builtin_ctzll(mask);
      *next++ = {x[index], index};
    }
  }
  return next - to;
}

}  // namespace
}  // namespace mamdeploy
