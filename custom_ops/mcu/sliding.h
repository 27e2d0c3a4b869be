// A window that slides over images with their channels last, in the order of the output's pixels.
#ifndef MAMDEPLOY_SLIDING_H
#define MAMDEPLOY_SLIDING_H

#include "cores.h"

struct sliding {
  // Of the output, over all images.
  uint32_t pixels;
  // Of the input.
  uint32_t height, width, pixel_bytes;
  // Of the window.
  uint32_t rows, columns;
  int32_t row_stride, column_stride, row_dilation, column_dilation;
  // Where its corner lies at the first and the last output of an image.
  int32_t first_top, first_left, last_top, last_left;
};

struct window_place {
  const uint8_t* image;
  int32_t top, left;
};

static inline void start_sliding(const struct sliding* w, const void* x, struct window_place* at) {
  at->image = (const uint8_t*)x, at->top = w->first_top, at->left = w->first_left;
}

static inline void slide(const struct sliding* w, struct window_place* at) {
  if (at->left != w->last_left) {
    at->left += w->column_stride;
  } else if (at->top != w->last_top) {
    at->top += w->row_stride, at->left = w->first_left;
  } else {
    start_sliding(w, at->image + w->height * w->width * w->pixel_bytes, at);
  }
}

// The pixel that this row and column of the window see, or null in the padding.
static inline const uint8_t* window_pixel(const struct sliding* w, const struct window_place* at, uint32_t row,
                                          uint32_t column) {
  const uint32_t down = (uint32_t)at->top + row * (uint32_t)w->row_dilation;
  const uint32_t across = (uint32_t)at->left + column * (uint32_t)w->column_dilation;
  return down < w->height && across < w->width ? at->image + (down * w->width + across) * w->pixel_bytes : 0;
}

static inline const float* float_pixel(const void* pixel) { return (const float*)pixel; }

// Lists the window's pixels, with `padding` for those outside, and returns the list's end.
static inline const uint8_t** list_taps(const struct sliding* w, const struct window_place* at, const void* padding,
                                        const uint8_t** taps) {
  const uint32_t width = w->width, columns = w->columns, step = (uint32_t)w->column_dilation;
  const uint32_t pixel = w->pixel_bytes, left = (uint32_t)at->left;
  uint32_t down = (uint32_t)at->top;
  UNROLLED(1) for (uint32_t rows = w->rows; rows; --rows, down += (uint32_t)w->row_dilation) {
    const uint32_t limit = down < w->height ? width : 0;
    const uint8_t *line = at->image + down * limit * pixel, **end = taps + columns;
    uint32_t across = left;
    UNROLLED(1) do {
      *taps++ = across < limit ? line + across * pixel : (const uint8_t*)padding;
      across += step;
    }
    while (taps != end);
  }
  return taps;
}

// The list lies in the scratch, which is aligned to 4 bytes only, so it has 4 to spare.
static inline const uint8_t** tap_list(void* scratch) {
  return (const uint8_t**)(void*)((uint8_t*)scratch + (uintptr_t)scratch % sizeof(void*));
}

#endif
