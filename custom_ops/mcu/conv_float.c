// A float32 convolution as one matrix product for each pixel and group.
#include "float_matrix.h"
#include "patches.h"

struct conv_float {
  struct float_matrix matrix;
  struct patches patches;
};

static void conv_float(const struct conv_float* p, const float* x, float* y, void* scratch) {
  const struct sliding* w = &p->patches.window;
  struct window_place at;
  start_sliding(w, x, &at);
  UNROLLED(1) for (uint32_t pixel = 0; pixel < w->pixels; ++pixel, slide(w, &at)) {
    UNROLLED(1) for (uint32_t group = 0; group < p->patches.groups; ++group, y += p->matrix.neurons) {
      const void* patch = gather_patch(&p->patches, &at, group, (uint8_t*)scratch);
      multiply_floats(&p->matrix, group, (const float*)patch, y);
    }
  }
}
