// Copies, transposes and slices: fills y in order, from x by strides.
#include "aliased_word.h"

#define STRIDED_COPY_AXES 6

struct strided_copy {
  // In words if `words`, else in bytes. The fastest axis is the first, and those from `rank` on are unused.
  uint32_t start, shape[STRIDED_COPY_AXES], strides[STRIDED_COPY_AXES];
  uint8_t rank, words;
};

static void strided_copy(const struct strided_copy* p, const void* x, void* y, void* scratch) {
  const uint32_t count = p->shape[0], stride = p->strides[0];
  uint32_t index[STRIDED_COPY_AXES], start = p->start, axis;
  (void)scratch;
  for (axis = 1; axis < p->rank; ++axis) index[axis] = 0;
  do {
    if (p->words) {
      aliased_word *to = (aliased_word*)y, *end = to + count;
      for (uint32_t at = start; to != end; at += stride) *to++ = ((const aliased_word*)x)[at];
      y = end;
    } else {
      uint8_t *to = (uint8_t*)y, *end = to + count;
      for (uint32_t at = start; to != end; at += stride) *to++ = ((const uint8_t*)x)[at];
      y = end;
    }
    for (axis = 1; axis < p->rank; ++axis) {
      start += p->strides[axis];
      if (++index[axis] < p->shape[axis]) break;
      start -= p->shape[axis] * p->strides[axis];
      index[axis] = 0;
    }
  } while (axis < p->rank);
}
