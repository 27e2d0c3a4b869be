// The running max and min that every MAM microkernel keeps, and the bound behind exact early exit.
//
// Rounding is monotonic, so |w| <= a and |x| <= b give |fl(w·x)| <= fl(a·b). Once the running max and min
// enclose that bound, no product that is still unvisited can change them, and the result has the same bits
// as brute force.
#pragma once

#include "kernels/arguments.h"
#include "simd/vector.h"

namespace mamdeploy {
namespace {

constexpr size_t kTile = kTileVectors * kLanes;

// A magnitude that no entry of the ranking from `position` on exceeds.
MAMDEPLOY_INLINE float reach(const Entry& entry, float largest) {
  uint32_t bits;
  std::memcpy(&bits, &entry.value, sizeof bits);
  bits &= 0x7fffffff;
  bits |= bits ? (1u << kUnrankedBits) - 1 : 0;
  float bound;
  std::memcpy(&bound, &bits, sizeof bound);
  return lesser(bound, largest);
}

template <size_t kVectors>
struct Extremes {
  Floats high[kVectors], low[kVectors];

  MAMDEPLOY_INLINE void read(const float* highs, const float* lows) {
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      high[v] = load(highs + v * kLanes);
      low[v] = load(lows + v * kLanes);
    }
  }

  template <bool kHigh = true, bool kLow = true>
  MAMDEPLOY_INLINE void write(float* highs, float* lows) const {
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      if constexpr (kHigh) store(highs + v * kLanes, high[v]);
      if constexpr (kLow) store(lows + v * kLanes, low[v]);
    }
  }

  MAMDEPLOY_INLINE void include(Floats highest, Floats lowest) {
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      high[v] = max(high[v], highest);
      low[v] = min(low[v], lowest);
    }
  }

  // Lets `factor` times each of `values` compete, for the sides that it can win.
  template <bool kHigh = true, bool kLow = true>
  MAMDEPLOY_INLINE void compete(float factor, const float* values) {
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      const Floats product = load(values + v * kLanes) * factor;
      if constexpr (kHigh) high[v] = max(high[v], product);
      if constexpr (kLow) low[v] = min(low[v], product);
    }
  }

  // Whether a product within `factor` times [lowest, highest] could still win in some lane.
  template <bool kHigh = true, bool kLow = true>
  MAMDEPLOY_INLINE bool beatable(float factor, const float* highest, const float* lowest) const {
    Ints lanes{};
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      if constexpr (kHigh) lanes |= load(highest + v * kLanes) * factor > high[v];
      if constexpr (kLow) lanes |= load(lowest + v * kLanes) * factor < low[v];
    }
    return any(lanes);
  }
};

// A tile's extremes before any input is visited. Zero inputs are never visited, but their product competes.
MAMDEPLOY_INLINE Extremes<kTileVectors> start_tile(const MamTile& tile, const SampleSummary& sample) {
  Extremes<kTileVectors> extremes;
  extremes.read(tile.max_start, tile.min_start);
  if (sample.has_zero) extremes.include(Floats{}, Floats{});
  return extremes;
}

MAMDEPLOY_INLINE void visit_inputs(const MamTile& tile, const Entry* first, const Entry* end,
                                   Extremes<kTileVectors>& extremes) {
  const float *weight = tile.weight, *next_weight = tile.next_weight;
  for (const Entry* entry = first; entry < end; ++entry) {
    const size_t row = entry->index * kTile;
    if (next_weight) {
      // The next tile will want the same rows, in an order that no hardware prefetcher can guess.
      MAMDEPLOY_UNROLL
      for (size_t line = 0; line < kTile; line += 64 / sizeof(float))
        __builtin_prefetch(next_weight + row + line, 0, 2);
    }
    extremes.compete(entry->value, weight + row);
  }
}

}  // namespace
}  // namespace mamdeploy
