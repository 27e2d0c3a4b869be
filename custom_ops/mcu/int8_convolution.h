// An int8 convolution as one matrix product for each pixel and group.
#ifndef MAMDEPLOY_INT8_CONVOLUTION_H
#define MAMDEPLOY_INT8_CONVOLUTION_H

#include "int8_matrix.h"
#include "patches.h"

static inline void convolve_int8(const struct int8_matrix* m, const struct patches* p, const uint8_t* x, uint8_t* y,
                                 void* scratch, int8_multiply* multiply) {
  struct window_place at;
  start_sliding(&p->window, x, &at);
  UNROLLED(1)
  for (uint32_t pixel = 0; pixel < p->window.pixels; ++pixel, y += p->groups * m->neurons, slide(&p->window, &at)) {
    UNROLLED(1) for (uint32_t group = 0; group < p->groups; ++group) {
      multiply(m, group, gather_patch(p, &at, group, (uint8_t*)scratch + p->scratch_offset), (uint32_t*)scratch);
      requantize(&m->output, (int32_t*)scratch, group * m->neurons, m->neurons, y);
    }
  }
}

#endif
