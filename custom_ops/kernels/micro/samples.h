// Scans of one sample: its range, and which of its inputs are large.
#pragma once

#include "kernels/arguments.h"
#include "simd/vector.h"

namespace mamdeploy {
namespace {

inline SampleSummary summarize(const float* x, size_t count) {
  Floats highest = splat(x[0]), lowest = highest;
  Ints zero{}, non_finite{};
  for_each_vector(x, count, x[0], [&](Floats values, size_t) {
    highest = max(highest, values);
    lowest = min(lowest, values);
    zero |= values == 0.0f;
    non_finite |= (Ints)abs(values) > 0x7f7fffff;
  });
  const auto any = [](Ints mask) { return greater_bits((Floats)(mask & (Ints)splat(1.0f)), Floats{}) != 0; };
  return {highest_lane(highest), lowest_lane(lowest), any(zero), !any(non_finite)};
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

inline size_t count_above(const float* x, size_t count, float floor) {
  Ints tally{};
  for_each_vector(x, count, 0.0f, [&](Floats values, size_t) { tally -= abs(values) > floor; });
  size_t total = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) total += tally[lane];
  return total;
}

inline float find_floor(const float* x, size_t count, float largest, size_t most) {
  if (count_above(x, count, 0.0f) <= most) return 0.0f;
  constexpr int kMostBisections = 12;
  float too_low = 0.0f, floor = largest;
  for (int step = 0; step < kMostBisections; ++step) {
    const float middle = 0.5f * too_low + 0.5f * floor;
    const size_t above = count_above(x, count, middle);
    (above > most ? too_low : floor) = middle;
    if (above <= most && 3 * above >= 2 * most) break;
  }
  return floor;
}

}  // namespace
}  // namespace mamdeploy
