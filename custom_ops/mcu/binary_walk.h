// The windows of a binary convolution and of its max pool. sliding.h steps a pointer through bytes in order; here a
// pixel may start at any bit, and the pool asks for the convolution's pixels out of order, so places are indices.
#ifndef MAMDEPLOY_BINARY_WALK_H
#define MAMDEPLOY_BINARY_WALK_H

#include <stdint.h>

#include "inlining.h"

// A window along one axis, from `size` pixels to `outputs`.
struct binary_slide {
  uint32_t size, outputs, taps, stride, pad, dilation;
};

struct binary_pool {
  uint32_t images;
  struct binary_slide rows, columns;
};

struct binary_window {
  struct binary_slide rows, columns;
  // `depth` channels make a group, and `length` inputs a patch.
  uint32_t channels, depth, length;
  int32_t pad_value;
};

// A pixel that a pool reads, and the number of the one that it writes.
struct binary_place {
  uint32_t image, row, column, output;
};

// A tap's pixel. Padding gives one that is not below `size`, since a negative one wraps.
MAMDEPLOY_INLINED uint32_t slide_pixel(const struct binary_slide* slide, uint32_t output, uint32_t tap) {
  return output * slide->stride + tap * slide->dilation - slide->pad;
}

typedef void binary_visit(const void* job, const struct binary_place* place);

// For each output, `begin`, then `visit` for each pixel of its window, then `finish`.
MAMDEPLOY_APART void binary_walk(const struct binary_pool* pool, const void* job, binary_visit* begin,
                                 binary_visit* visit, binary_visit* finish) {
  struct binary_place place;
  for (place.image = place.output = 0; place.image < pool->images; ++place.image) {
    for (uint32_t row = 0; row < pool->rows.outputs; ++row) {
      for (uint32_t column = 0; column < pool->columns.outputs; ++column, ++place.output) {
        begin(job, &place);
        for (uint32_t down = 0; down < pool->rows.taps; ++down) {
          place.row = slide_pixel(&pool->rows, row, down);
          if (place.row >= pool->rows.size) continue;
          MAMDEPLOY_ROLLED
          for (uint32_t across = 0; across < pool->columns.taps; ++across) {
            place.column = slide_pixel(&pool->columns, column, across);
            if (place.column < pool->columns.size) visit(job, &place);
          }
        }
        finish(job, &place);
      }
    }
  }
}

// Appends to a patch that has `filled` inputs: `count` from `position` of `x`, or of padding if `x` is null.
typedef void binary_append(void* patch, uint32_t filled, const void* x, uint32_t position, uint32_t count,
                           int32_t pad_value);

// Gathers a group's inputs for one pixel of the convolution, and says whether any were padding.
MAMDEPLOY_INLINED int binary_gather(const struct binary_window* w, const void* x, const struct binary_place* place,
                                    uint32_t group, int32_t pad_value, void* patch, binary_append* append) {
  const uint32_t left = slide_pixel(&w->columns, place->column, 0), width = w->columns.size, taps = w->columns.taps;
  const int is_one_run = w->depth == w->channels && w->columns.dilation == 1 && left < width && left + taps <= width;
  const uint32_t runs = is_one_run ? 1 : taps, count = is_one_run ? taps * w->depth : w->depth;
  int is_padded = 0;
  for (uint32_t down = 0, filled = 0; down < w->rows.taps; ++down) {
    const uint32_t row = slide_pixel(&w->rows, place->row, down), line = (place->image * w->rows.size + row) * width;
    MAMDEPLOY_ROLLED
    for (uint32_t run = 0, column = left; run < runs; ++run, column += w->columns.dilation, filled += count) {
      const int is_outside = row >= w->rows.size || column >= width;
      append(patch, filled, is_outside ? 0 : x, (line + column) * w->channels + group * w->depth, count, pad_value);
      is_padded |= is_outside;
    }
  }
  return is_padded;
}

#endif
