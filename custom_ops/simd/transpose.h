// Transposition, which moves samples into vector lanes and back.
#pragma once

#include "simd/vector.h"

namespace mamdeploy {
namespace {

// The even or odd runs of kRun lanes, from both vectors in turn.
template <int kRun, int kOdd>
struct Runs {
  static constexpr int source(int lane) { return (lane & ~kRun) + kOdd * kRun + (lane & kRun ? kLanes : 0); }
};

template <size_t kRun>
MAMDEPLOY_INLINE void exchange_runs(Floats* rows) {
  if constexpr (kRun < kLanes) {
    MAMDEPLOY_UNROLL
    for (size_t row = 0; row < kLanes; ++row) {
      if (row & kRun) continue;
      const Floats a = rows[row], b = rows[row + kRun];
      rows[row] = shuffle<Runs<kRun, 0>>(a, b);
      rows[row + kRun] = shuffle<Runs<kRun, 1>>(a, b);
    }
    exchange_runs<2 * kRun>(rows);
  }
}

MAMDEPLOY_INLINE void transpose_square(Floats* rows) {
  MAMDEPLOY_UNROLL
  for (size_t first = 0; first < kLanes; first += 4) {
    Floats* four = rows + first;
    const Floats a = zip<0>(four[0], four[2]), b = zip<1>(four[0], four[2]);
    const Floats c = zip<0>(four[1], four[3]), d = zip<1>(four[1], four[3]);
    four[0] = zip<0>(a, c);
    four[1] = zip<1>(a, c);
    four[2] = zip<0>(b, d);
    four[3] = zip<1>(b, d);
  }
  exchange_runs<4>(rows);
}

// to[c][r] = from[r][c] for a matrix of `rows` by `columns`. Touches nothing outside either matrix.
inline void transpose(const float* from, size_t from_stride, size_t rows, size_t columns, float* to, size_t to_stride) {
  // A last square overlaps the one before it, which is far cheaper than moving its values one by one.
  const auto start = [](size_t at, size_t size) { return size < kLanes ? at : lesser(at, size - kLanes); };
  for (size_t next_row = 0; next_row < rows; next_row += kLanes) {
    for (size_t next_column = 0; next_column < columns; next_column += kLanes) {
      const size_t row = start(next_row, rows), column = start(next_column, columns);
      const float* source = from + row * from_stride + column;
      float* target = to + column * to_stride + row;
      const size_t height = lesser(kLanes, rows - row), width = lesser(kLanes, columns - column);
      if (height == kLanes && width == kLanes) {
        Floats square[kLanes];
        MAMDEPLOY_UNROLL
        for (size_t i = 0; i < kLanes; ++i) square[i] = load(source + i * from_stride);
        transpose_square(square);
        MAMDEPLOY_UNROLL
        for (size_t i = 0; i < kLanes; ++i) store(target + i * to_stride, square[i]);
      } else if (kHasMasks && height * width > 2 * kLanes) {
        Floats square[kLanes];
        MAMDEPLOY_UNROLL
        for (size_t i = 0; i < kLanes; ++i)
          square[i] = i < height ? load_first(source + i * from_stride, width, 0) : Floats{};
        transpose_square(square);
        MAMDEPLOY_UNROLL
        for (size_t i = 0; i < kLanes; ++i) {
          if (i < width) store_first(target + i * to_stride, height, square[i]);
        }
      } else {
        for (size_t r = 0; r < height; ++r) {
          for (size_t c = 0; c < width; ++c) target[c * to_stride + r] = source[r * from_stride + c];
        }
      }
    }
  }
}

}  // namespace
}  // namespace mamdeploy
