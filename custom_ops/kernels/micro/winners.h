// MAM with the winners' indices, for training. See kernels/training.cc for the plan.
#pragma once

#include "kernels/arguments.h"
#include "simd/transpose.h"

namespace mamdeploy {
namespace {

constexpr size_t kContest = kContestVectors * kLanes;

// The extreme products of each lane, and the lowest index at which each occurs.
struct Winners {
  Floats high[kContestVectors], low[kContestVectors];
  Ints high_at[kContestVectors], low_at[kContestVectors];

  static constexpr size_t kFloats = 4 * kContest;

  MAMDEPLOY_INLINE static Winners none() {
    Winners winners;
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kContestVectors; ++v) {
      winners.high[v] = splat(-kInfinity);
      winners.low[v] = splat(kInfinity);
      winners.high_at[v] = winners.low_at[v] = Ints{} + INT32_MAX;
    }
    return winners;
  }

  // Each entry times its row of `values`. Indices rise, so a tie goes to the product that is already there.
  MAMDEPLOY_INLINE static Winners among(const Entry* entry, const Entry* end, const float* values) {
    Winners winners = none();
    if (entry == end) return winners;
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kContestVectors; ++v)
      winners.high_at[v] = winners.low_at[v] = splat_word<Ints>(&entry->index);
    for (; entry < end; ++entry) {
      // The mask changes nothing. Without it, GCC broadcasts from a general register once for each use, slowly.
      const Ints at = splat_word<Ints>(&entry->index) & INT32_MAX;
      const float* row = values + entry->index * kContest;
      MAMDEPLOY_UNROLL
      for (size_t v = 0; v < kContestVectors; ++v) {
        const Floats product = load(row + v * kLanes) * entry->value;
        winners.high_at[v] = product > winners.high[v] ? at : winners.high_at[v];
        winners.low_at[v] = product < winners.low[v] ? at : winners.low_at[v];
        winners.high[v] = max(winners.high[v], product);
        winners.low[v] = min(winners.low[v], product);
      }
    }
    return winners;
  }

  MAMDEPLOY_INLINE void merge(const Winners& other) {
    const auto pick = [](Floats best, Floats mine, Floats theirs, Ints my_index, Ints their_index) {
      const Ints never = Ints{} + INT32_MAX;
      const Ints a = mine == best ? my_index : never, b = theirs == best ? their_index : never;
      return a < b ? a : b;
    };
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kContestVectors; ++v) {
      const Floats highest = max(high[v], other.high[v]), lowest = min(low[v], other.low[v]);
      high_at[v] = pick(highest, high[v], other.high[v], high_at[v], other.high_at[v]);
      low_at[v] = pick(lowest, low[v], other.low[v], low_at[v], other.low_at[v]);
      high[v] = highest;
      low[v] = lowest;
    }
  }

  // Whether a product of up to `factor` times `rest` in magnitude could win or tie in some lane.
  MAMDEPLOY_INLINE bool reachable(float factor, const float* rest) const {
    uint32_t lanes = 0;
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kContestVectors; ++v) {
      lanes |= at_least_bits(load(rest + v * kLanes) * factor, min(high[v], -low[v]));
    }
    return lanes != 0;
  }

  MAMDEPLOY_INLINE void write(float* to) const {
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kContestVectors; ++v) {
      store(to + v * kLanes, high[v]);
      store(to + v * kLanes + kContest, low[v]);
      store(to + v * kLanes + 2 * kContest, high_at[v]);
      store(to + v * kLanes + 3 * kContest, low_at[v]);
    }
  }

  MAMDEPLOY_INLINE void read(const float* from) {
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kContestVectors; ++v) {
      high[v] = load(from + v * kLanes);
      low[v] = load(from + v * kLanes + kContest);
      high_at[v] = load<Ints>(from + v * kLanes + 2 * kContest);
      low_at[v] = load<Ints>(from + v * kLanes + 3 * kContest);
    }
  }
};

template <class Vector, class T>
MAMDEPLOY_INLINE void store_lanes(T* to, size_t count, Vector vector) {
  store_first(reinterpret_cast<float*>(to), count, (Floats)vector);
}

inline void mam_winners(const ContestTile& tile, const float* lanes, const BandedSample* samples, size_t count,
                        const ContestResults& to) {
  alignas(kVectorBytes) float by_neuron[kContest * Winners::kFloats], by_sample[kContest * Winners::kFloats];
  const bool has_heads = tile.heads[0] != tile.heads[kContest];
  if (has_heads) {
    for (size_t neuron = 0; neuron < kContest; ++neuron) {
      Winners::among(tile.heads[neuron], tile.heads[neuron + 1], lanes).write(by_neuron + neuron * Winners::kFloats);
    }
    for (size_t part = 0; part < Winners::kFloats; part += kContest) {
      transpose(by_neuron + part, Winners::kFloats, kContest, kContest, by_sample + part, Winners::kFloats);
    }
  }

  for (size_t i = 0; i < count; ++i) {
    const BandedSample& sample = samples[i];
    Winners winners = Winners::none();
    if (has_heads) winners.read(by_sample + i * Winners::kFloats);
    const Entry* first = sample.entries;
    for (size_t band = 0; band < sample.bands && winners.reachable(sample.bound[band], tile.rest); ++band) {
      const Entry* end = sample.entries + sample.end[band];
      winners.merge(Winners::among(first, end, tile.weight));
      first = end;
    }
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kContestVectors; ++v) {
      const size_t lane = v * kLanes, offset = i * to.stride + lane;
      if (lane >= tile.neurons) break;
      const Floats poison = load(tile.poison + lane) + sample.poison;
      const Ints valid = poison == 0.0f;
      store_lanes(to.y + offset, tile.neurons - lane, (winners.high[v] + winners.low[v]) + poison);
      store_lanes(to.high_at + offset, tile.neurons - lane, winners.high_at[v] & valid);
      store_lanes(to.low_at + offset, tile.neurons - lane, winners.low_at[v] & valid);
    }
  }
}

}  // namespace
}  // namespace mamdeploy
