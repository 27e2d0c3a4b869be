// Sparse int8 layers that quantise their own input. A block has one sample in each byte of a vector.
#pragma once

#include "kernels/micro/finish.h"
#include "simd/quads.h"
#include "simd/transpose.h"

namespace mamdeploy {
namespace {

// As signed integers positive floats rise, and as unsigned ones negative floats fall. NaN lies beyond either end.
inline Range range_with_zero(const float* x, size_t count) {
  Ints high{};
  Words low = (Words)splat(-0.0f);
  for_each_vector(x, count, 0.0f, [&](Floats values, size_t) MAMDEPLOY_INLINE_LAMBDA {
    high = greater(high, (Ints)values);
    low = greater(low, (Words)values);
  });
  return {fold((Floats)low, [](Floats a, Floats b) { return (Floats)greater((Words)a, (Words)b); }),
          fold((Floats)high, [](Floats a, Floats b) { return (Floats)greater((Ints)a, (Ints)b); })};
}

// Four samples share a word first, so that only a quarter of the values is transposed.
inline void quantize_block(const float* x, size_t samples, size_t inputs, InputGrid grid, uint8_t* to) {
  const float* rows[kVectorBytes];
  for (size_t byte = 0; byte < kVectorBytes; ++byte) {
    rows[byte] = sum_of_byte(byte) < samples ? x + sum_of_byte(byte) * inputs : nullptr;
  }
  const Floats step = splat(grid.step), lowest = splat(-grid.zero), highest = splat(255 - grid.zero);
  const Words zeros = (grid.zero - (Words)splat(kRounder)) * 0x01010101;
  in_vectors(inputs, [&](size_t input, size_t n) MAMDEPLOY_INLINE_LAMBDA {
    Floats square[kLanes];
    for (size_t lane = 0; lane < kLanes; ++lane) {
      Words word = zeros;
      MAMDEPLOY_UNROLL
      for (size_t byte = 0; byte < 4; ++byte) {
        const float* row = rows[4 * lane + byte];
        // A division, as in onnxruntime: a reciprocal would tip some ties the other way.
        const Floats steps = row ? min(max(load_first(row + input, n, 0) / step, lowest), highest) : Floats{};
        word += (Words)(steps + kRounder) << 8 * byte;
      }
      square[lane] = (Floats)(word ^ kInputOffset * 0x01010101u);
    }
    transpose_square(square);
    MAMDEPLOY_UNROLL
    for (size_t i = 0; i < kLanes; ++i) store(to + (input + i) * kVectorBytes, square[i]);
  });
}

inline void quad_rows(const QuadRow* rows, size_t count, const uint8_t* block, InputGrid grid, float* to) {
  for (const QuadRow* row = rows; row < rows + count; ++row) {
    // Σ w·(x - zero) = Σ w·(x - offset) + (offset - zero)·Σ w
    const Ints start = Ints{} + (kInputOffset - grid.zero) * row->sum;
    Ints sums[4] = {start, start, start, start};
    for (const Quad *quad = row->quads, *end = quad + row->count; quad < end; ++quad) {
      Shorts x[4];
      MAMDEPLOY_UNROLL
      for (size_t i = 0; i < 4; ++i) x[i] = load<Shorts>(block + quad->offsets[i]);
      add_quad(x, splat_word<Shorts>(quad->weights), sums);
    }
    const float unit = grid.step * row->scale;
    MAMDEPLOY_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      store(to + (4 * row->place + i) * kLanes, __builtin_convertvector(sums[i], Floats) * unit);
    }
  }
}

}  // namespace
}  // namespace mamdeploy
