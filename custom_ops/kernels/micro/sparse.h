// The one skeleton of all sparse layers, and the four rules of arithmetic that fill it.
//
// A batch has samples in the vector lanes, and one weight meets them all. A single sample has neurons in the lanes,
// and their inputs are gathered. Either way a rule holds the state of one vector, and takes vectors of weights and
// inputs. In int8 a lane is two int16, for two samples; a single sample uses the low one.
#pragma once

#include "kernels/arguments.h"
#include "simd/vector.h"

namespace mamdeploy {
namespace {

struct FloatSum {
  using Weight = float;
  Floats sum;

  MAMDEPLOY_INLINE void start(Floats, Floats) { sum = Floats{}; }
  MAMDEPLOY_INLINE void add(Floats weight, Floats x) { sum = multiply_add(weight, x, sum); }
  MAMDEPLOY_INLINE void merge(const FloatSum& other) { sum += other.sum; }
  MAMDEPLOY_INLINE Floats result(size_t) const { return sum; }
};

struct FloatMam {
  using Weight = float;
  Floats high, low;

  MAMDEPLOY_INLINE void start(Floats max_start, Floats min_start) { high = max_start, low = min_start; }
  MAMDEPLOY_INLINE void add(Floats weight, Floats x) { merge({weight * x, weight * x}); }
  MAMDEPLOY_INLINE void merge(const FloatMam& other) { high = max(high, other.high), low = min(low, other.low); }
  MAMDEPLOY_INLINE Floats result(size_t) const { return high + low; }
};

struct Int8Sum {
  using Weight = int8_t;
  // The sums of a lane's first sample, and of both together.
  Ints first, both;

  MAMDEPLOY_INLINE void start(Floats, Floats) { first = both = Ints{}; }
  MAMDEPLOY_INLINE void add(Floats weight, Floats x) {
    first = dot_pairs((Shorts)weight & (Shorts)(Words{} + 0xffff), (Shorts)x, first);
    both = dot_pairs((Shorts)weight, (Shorts)x, both);
  }
  MAMDEPLOY_INLINE void merge(const Int8Sum& other) {
    first += other.first, both = (Ints)((Words)both + (Words)other.both);
  }
  MAMDEPLOY_INLINE Floats result(size_t half) const {
    return (Floats)(half ? (Words)both - (Words)first : (Words)first);
  }
};

struct Int8Mam {
  using Weight = int8_t;
  Shorts high, low;

  MAMDEPLOY_INLINE void start(Floats max_start, Floats min_start) { high = (Shorts)max_start, low = (Shorts)min_start; }
  MAMDEPLOY_INLINE void add(Floats weight, Floats x) {
    merge({(Shorts)weight * (Shorts)x, (Shorts)weight * (Shorts)x});
  }
  MAMDEPLOY_INLINE void merge(const Int8Mam& other) { high = greater(high, other.high), low = lesser(low, other.low); }
  MAMDEPLOY_INLINE Floats result(size_t half) const {
    const int shift = half ? 0 : 16;
    return (Floats)(((Ints)((Words)high << shift) >> 16) + ((Ints)((Words)low << shift) >> 16));
  }
};

// A vector of weights. An int8 one fills the low int16 of its lane.
MAMDEPLOY_INLINE Floats load_weights(const float* weights) { return load(weights); }

MAMDEPLOY_INLINE Floats load_weights(const int8_t* weights) {
#if defined(MAMDEPLOY_ISA_avx2)
  return (Floats)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(weights)));
#elif defined(MAMDEPLOY_ISA_avx512) || defined(MAMDEPLOY_ISA_avx512bw)
  return (Floats)_mm512_maskz_cvtepi8_epi32(0xffff, load<__m128i>(weights));
#else
  const Chars four = splat_word<Chars>(weights);
  const Shorts doubled = (Shorts)zip<0>(four, four);
  return (Floats)((Ints)zip<0>(doubled, doubled) >> 24);
#endif
}

template <class Rule, size_t kVectors>
void sparse_rows(const SparseRow* rows, size_t count, const float* lanes, float* to) {
  constexpr size_t kStride = kVectors * kLanes, kHalves = sizeof(typename Rule::Weight) == 1 ? 2 : 1;
  // Several states, so that one weight need not wait for the last: eight vectors keep two pipes of four cycles busy.
  constexpr size_t kStates = 8 * sizeof(Floats) / sizeof(Rule);
  constexpr size_t kChains = kStates / kVectors < kSparseGroup ? kStates / kVectors : kSparseGroup;
  for (const SparseRow* row = rows; row < rows + count; ++row) {
    Rule states[kChains][kVectors];
    MAMDEPLOY_UNROLL
    for (size_t i = 0; i < kChains * kVectors; ++i)
      states[i / kVectors][i % kVectors].start(splat_word<Floats>(&row->max_start),
                                               splat_word<Floats>(&row->min_start));
    for (const Entry *group = row->entries, *end = group + row->count; group < end; group += kSparseGroup) {
      MAMDEPLOY_UNROLL
      for (size_t k = 0; k < kSparseGroup; ++k) {
        const Floats weight = splat_word<Floats>(&group[k].value);
        const float* x = lanes + group[k].index * kStride;
        MAMDEPLOY_UNROLL
        for (size_t v = 0; v < kVectors; ++v) states[k % kChains][v].add(weight, load(x + v * kLanes));
      }
    }
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      MAMDEPLOY_UNROLL
      for (size_t chain = 1; chain < kChains; ++chain) states[0][v].merge(states[chain][v]);
      MAMDEPLOY_UNROLL
      for (size_t half = 0; half < kHalves; ++half) {
        store(to + (row->place * kHalves + half) * kStride + v * kLanes, states[0][v].result(half));
      }
    }
  }
}

template <class Rule, class Column>
void sparse_slices(const SparseSlice* slices, size_t count, const float* x, float* to) {
  for (const SparseSlice* slice = slices; slice < slices + count; ++slice) {
    const auto* weights = static_cast<const typename Rule::Weight*>(slice->weights);
    const auto* columns = static_cast<const Column*>(slice->columns);
    Rule state;
    state.start(load(slice->max_start), load(slice->min_start));
#pragma GCC unroll 2
    for (size_t at = 0, end = slice->steps * kLanes; at < end; at += kLanes) {
      state.add(load_weights(weights + at), gather(x, columns + at));
    }
    float results[kLanes];
    store(results, state.result(0));
    const uint32_t* neurons = slice->neurons;
    MAMDEPLOY_UNROLL
    for (size_t lane = 0; lane < kLanes; ++lane) to[neurons[lane]] = results[lane];
  }
}

}  // namespace
}  // namespace mamdeploy
