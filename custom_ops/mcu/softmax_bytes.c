// Softmax along rows of 256 bytes at most, in 255ths.
#include <stdint.h>

#include "inlining.h"

struct softmax_bytes {
  uint32_t rows, columns;
  // 65535 times the exponential, for each distance below the row's largest byte.
  const uint16_t* powers;
};

static void softmax_bytes(const struct softmax_bytes* p, const uint8_t* x, uint8_t* y, void* scratch) {
  const uint32_t columns = p->columns;
  (void)scratch;
  UNROLLED(1) for (uint32_t row = 0; row < p->rows; ++row, x += columns, y += columns) {
    uint32_t largest = 0, sum = 0;
    UNROLLED(1) for (uint32_t i = 0; i < columns; ++i) largest = x[i] > largest ? x[i] : largest;
    UNROLLED(1) for (uint32_t i = 0; i < columns; ++i) sum += p->powers[largest - x[i]];
    UNROLLED(1) for (uint32_t i = 0; i < columns; ++i) {
      y[i] = (uint8_t)((255u * p->powers[largest - x[i]] + sum / 2) / sum);
    }
  }
}
