// A window that slides over images with their channels last, in the order of the output's pixels.
#ifndef MAMDEPLOY_SLIDING_H
#define MAMDEPLOY_SLIDING_H

#include <stdint.h>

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
  for (uint32_t row = 0; row < w->rows; ++row) {
    for (uint32_t column = 0; column < w->columns; ++column) {
      const uint8_t* pixel = window_pixel(w, at, row, column);
      *taps++ = pixel ? pixel : (const uint8_t*)padding;
    }
  }
  return taps;
}

// The list lies in the scratch, which is aligned to 4 bytes only, so it has 4 to spare.
static inline const uint8_t** tap_list(void* scratch) {
  return (const uint8_t**)(void*)((uint8_t*)scratch + (uintptr_t)scratch % sizeof(void*));
}

#endif
