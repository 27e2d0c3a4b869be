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
constexpr float kInfinity = __builtin_inff();

// A magnitude that no entry of the ranking from `position` on exceeds.
MAMDEPLOY_INLINE float reach(const Ranking& ranking, size_t position) {
  uint32_t bits;
  std::memcpy(&bits, &ranking.entries[position].value, sizeof bits);
  bits = (bits & 0x7fffffff) | ((1u << kUnrankedBits) - 1);
  float bound;
  std::memcpy(&bound, &bits, sizeof bound);
  return lesser(bound, ranking.largest);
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

  MAMDEPLOY_INLINE void write(float* highs, float* lows) const {
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      store(highs + v * kLanes, high[v]);
      store(lows + v * kLanes, low[v]);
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
    uint32_t lanes = 0;
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      if constexpr (kHigh) lanes |= greater_bits(load(highest + v * kLanes) * factor, high[v]);
      if constexpr (kLow) lanes |= greater_bits(low[v], load(lowest + v * kLanes) * factor);
    }
    return lanes != 0;
  }
};

// A tile's extremes before any input is visited. Zero inputs are never visited, but their product competes.
MAMDEPLOY_INLINE Extremes<kTileVectors> start_tile(const MamTile& tile, const SampleSummary& sample) {
  Extremes<kTileVectors> extremes;
  extremes.read(tile.max_start, tile.min_start);
  if (sample.has_zero) extremes.include(Floats{}, Floats{});
  return extremes;
}

}  // namespace
}  // namespace mamdeploy
