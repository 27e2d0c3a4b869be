// Arithmetic on two float tensors that broadcast.
#include "float_bits.h"
#include "rectify.h"

enum { ELEMENTWISE_ADD, ELEMENTWISE_SUB, ELEMENTWISE_MUL, ELEMENTWISE_DIV, ELEMENTWISE_MAX, ELEMENTWISE_MIN };

struct elementwise {
  // A stride is 0 along an axis that is broadcast. The last is 0 or 1.
  uint32_t shape[4], x_strides[4], other_strides[4];
  uint8_t kind, relu;
};

// A loop for each way to broadcast, so that none tests or strides inside.
#define ELEMENTWISE_ROW(operation)        \
  if (!other_stride) {                    \
    const float scalar = *other;          \
    do *y++ = *x++ operation scalar;      \
    while (y != end);                     \
  } else if (x_stride) {                  \
    do *y++ = *x++ operation(*other++);   \
    while (y != end);                     \
  } else {                                \
    const float scalar = *x;              \
    do *y++ = scalar operation(*other++); \
    while (y != end);                     \
  }

static void elementwise_row(const struct elementwise* p, const float* x, const float* other, float* y) {
  const float* end = y + p->shape[3];
  const uint32_t x_stride = p->x_strides[3], other_stride = p->other_strides[3];
  if (p->kind == ELEMENTWISE_ADD) {
    ELEMENTWISE_ROW(+)
  } else if (p->kind == ELEMENTWISE_MUL) {
    ELEMENTWISE_ROW(*)
  } else if (p->kind == ELEMENTWISE_SUB) {
    ELEMENTWISE_ROW(-)
  } else if (p->kind == ELEMENTWISE_DIV) {
    ELEMENTWISE_ROW(/)
  } else {
    const int32_t direction = p->kind == ELEMENTWISE_MAX ? 1 : -1;
    for (; y != end; x += x_stride, other += other_stride) *y++ = extreme_of(*x, *other, direction);
  }
}

static void elementwise(const struct elementwise* p, const float* x, const float* other, float* y, void* scratch) {
  const uint32_t *xs = p->x_strides, *os = p->other_strides;
  float* row = y;
  (void)scratch;
  for (uint32_t i = 0; i < p->shape[0]; ++i) {
    for (uint32_t j = 0; j < p->shape[1]; ++j) {
      const uint32_t x_at = i * xs[0] + j * xs[1], other_at = i * os[0] + j * os[1];
      for (uint32_t k = 0; k < p->shape[2]; ++k, row += p->shape[3]) {
        elementwise_row(p, x + x_at + k * xs[2], other + other_at + k * os[2], row);
      }
    }
  }
  if (p->relu) rectify(y, (uint32_t)(row - y));
}
