// The one skeleton of all sparse layers, and the four rules of arithmetic that fill it.
//
// Many samples go row by row, with samples in the vector lanes. A single sample goes column by column, which
// skips its zero inputs. A rule gives the state of one vector of a row, and the update of one accumulator.
#pragma once

#include "kernels/arguments.h"
#include "simd/vector.h"

namespace mamdeploy {
namespace {

struct FloatSum {
  using Weight = float;
  using Number = float;
  static constexpr bool kMam = false;
  static MAMDEPLOY_INLINE Number update(Number sum, Number product) { return sum + product; }

  Floats sum;
  MAMDEPLOY_INLINE void start(const SparseRow&) { sum = Floats{}; }
  MAMDEPLOY_INLINE void add(const Entry& entry, Floats x) { sum = multiply_add(splat(entry.value), x, sum); }
  MAMDEPLOY_INLINE void merge(const FloatSum& other) { sum += other.sum; }
  MAMDEPLOY_INLINE void write(float* to, size_t) const { store(to, sum); }
};

struct FloatMam {
  using Weight = float;
  using Number = float;
  static constexpr bool kMam = true;
  static MAMDEPLOY_INLINE Number update(Number largest, Number product) { return greater(product, largest); }

  Floats high, low;
  MAMDEPLOY_INLINE void start(const SparseRow& row) { high = splat(row.max_start), low = splat(row.min_start); }
  MAMDEPLOY_INLINE void add(const Entry& entry, Floats x) { merge({x * entry.value, x * entry.value}); }
  MAMDEPLOY_INLINE void merge(const FloatMam& other) { high = max(high, other.high), low = min(low, other.low); }
  MAMDEPLOY_INLINE void write(float* to, size_t) const { store(to, high + low); }
};

struct Int8Sum {
  using Weight = int16_t;
  using Number = int32_t;
  static constexpr bool kMam = false;
  static MAMDEPLOY_INLINE Number update(Number sum, Number product) { return sum + product; }

  // Of the samples in the low and in the high halves of the lanes.
  Ints first, second;
  MAMDEPLOY_INLINE void start(const SparseRow&) { first = second = Ints{}; }
  MAMDEPLOY_INLINE void add(const Entry& entry, Floats x) {
    const Words weight = splat_word<Words>(&entry.value);
    first = dot_pairs((Shorts)(weight >> 16), (Shorts)x, first);
    second = dot_pairs((Shorts)(weight & 0xffff0000), (Shorts)x, second);
  }
  MAMDEPLOY_INLINE void merge(const Int8Sum& other) { first += other.first, second += other.second; }
  MAMDEPLOY_INLINE void write(float* to, size_t half) const { store(to, first), store(to + half, second); }
};

struct Int8Mam {
  using Weight = int16_t;
  using Number = int32_t;
  static constexpr bool kMam = true;
  static MAMDEPLOY_INLINE Number update(Number largest, Number product) { return greater(product, largest); }

  Shorts high, low;
  MAMDEPLOY_INLINE void start(const SparseRow& row) {
    high = splat_word<Shorts>(&row.max_start), low = splat_word<Shorts>(&row.min_start);
  }
  MAMDEPLOY_INLINE void add(const Entry& entry, Floats x) {
    const Shorts product = (Shorts)x * splat_word<Shorts>(&entry.value);
    merge({product, product});
  }
  MAMDEPLOY_INLINE void merge(const Int8Mam& other) { high = greater(high, other.high), low = lesser(low, other.low); }
  MAMDEPLOY_INLINE void write(float* to, size_t half) const {
    store(to, ((Ints)((Words)high << 16) >> 16) + ((Ints)((Words)low << 16) >> 16));
    store(to + half, ((Ints)high >> 16) + ((Ints)low >> 16));
  }
};

template <class Rule, size_t kVectors>
void sparse_rows(const SparseRow* rows, size_t count, const float* lanes, float* to) {
  constexpr size_t kStride = kVectors * kLanes, kSamples = kStride * sizeof(float) / sizeof(typename Rule::Weight);
  // Narrow blocks keep several states, so that one weight need not wait for the last.
  constexpr size_t kChains = kTileVectors / kVectors;
  for (const SparseRow* row = rows; row < rows + count; ++row) {
    Rule states[kChains][kVectors];
    MAMDEPLOY_UNROLL
    for (size_t i = 0; i < kChains * kVectors; ++i) states[i / kVectors][i % kVectors].start(*row);
    for (const Entry *group = row->entries, *end = group + row->count; group < end; group += kSparseGroup) {
      MAMDEPLOY_UNROLL
      for (size_t k = 0; k < kSparseGroup; ++k) {
        const float* x = lanes + group[k].index * kStride;
        MAMDEPLOY_UNROLL
        for (size_t v = 0; v < kVectors; ++v) states[k % kChains][v].add(group[k], load(x + v * kLanes));
      }
    }
    MAMDEPLOY_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      MAMDEPLOY_UNROLL
      for (size_t chain = 1; chain < kChains; ++chain) states[0][v].merge(states[chain][v]);
      states[0][v].write(to + row->place * kSamples + v * kLanes, kStride);
    }
  }
}

template <class Rule>
void sparse_columns(const SparseColumns& columns, const Entry* inputs, size_t count, float* accumulators) {
  using Number = typename Rule::Number;
  using Group = ColumnGroup<typename Rule::Weight>;
  const Group* groups = static_cast<const Group*>(columns.groups);
  const uint32_t* first = columns.first;
  Number* const slots = reinterpret_cast<Number*>(accumulators);
  for (const Entry* input = inputs; input < inputs + count; ++input) {
    // A negative input sends each MAM product to the neuron's other accumulator.
    const bool swaps = Rule::kMam && input->value < 0;
    const Number x = static_cast<Number>(Rule::kMam ? __builtin_fabsf(input->value) : input->value);
    const uint64_t flip = swaps ? 0x0001000100010001 : 0;
    for (const Group *group = groups + first[input->index], *end = groups + first[input->index + 1]; group < end;
         ++group) {
      const uint64_t targets = load<uint64_t>(group->slot) ^ flip;
      MAMDEPLOY_UNROLL
      for (size_t k = 0; k < kSparseGroup; ++k) {
        Number& slot = slots[static_cast<uint16_t>(targets >> 16 * k)];
        slot = Rule::update(slot, group->weight[k] * x);
      }
    }
  }
}

template <int kOdd>
struct Alternate {
  static constexpr int source(int lane) { return 2 * lane + kOdd; }
};

// Whole vectors: all three arrays have room for `count` rounded up.
inline void join_extremes(float* accumulators, size_t count, const float* max_start, const float* min_start,
                          bool int8) {
  for (size_t offset = 0; offset < count; offset += kLanes) {
    const Floats a = load(accumulators + 2 * offset), b = load(accumulators + 2 * offset + kLanes);
    Floats up = shuffle<Alternate<0>>(a, b), down = shuffle<Alternate<1>>(a, b);
    if (int8) up = __builtin_convertvector((Ints)up, Floats), down = __builtin_convertvector((Ints)down, Floats);
    const Floats sum = max(up, load(max_start + offset)) + min(-down, load(min_start + offset));
    store(accumulators + offset, int8 ? (Floats) __builtin_convertvector(sum, Ints) : sum);
  }
}

}  // namespace
}  // namespace mamdeploy
