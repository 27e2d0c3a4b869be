// The inputs that one output pixel of a convolution reads, as one row: [rows][columns][a group's channels].
#ifndef MAMDEPLOY_PATCHES_H
#define MAMDEPLOY_PATCHES_H

#include "cores.h"
#include "sliding.h"

struct patches {
  struct sliding window;
  uint32_t groups, group_bytes;
  // Where in the scratch the patches go, and four bytes of padding.
  uint32_t scratch_offset, padding;
  // Whether a patch is always one run of the image's bytes, or else is one for each of some neighbouring rows.
  uint8_t is_in_image, has_runs;
};

// Copies `rows` runs of `count` bytes, which lie `to_step` and `from_step` apart.
static inline void copy_runs(uint8_t* to, uint32_t to_step, const uint8_t* from, uint32_t from_step, uint32_t rows,
                             uint32_t count) {
  UNROLLED(1) for (uint32_t row = 0; row < rows; ++row) {
    uint8_t* run = to + row * to_step;
    const uint8_t* source = from + row * from_step;
#if defined(CORE_DSP)
    // Words from the end, the last of which may overlap the first.
    if (count >= 4) {
      put_word(run, word_at(source));
      UNROLLED(1) for (int32_t i = (int32_t)count - 4; i > 0; i -= 4) put_word(run + i, word_at(source + i));
      continue;
    }
#endif
    UNROLLED(1) for (uint32_t i = count; i--;) run[i] = source[i];
  }
}

static inline void pad_run(uint8_t* to, uint32_t padding, uint32_t count) {
  UNROLLED(1) while (count & 3) to[--count] = (uint8_t)padding;
  UNROLLED(1) while (count) put_word(to + (count -= 4), padding);
}

static void gather_runs(const struct patches* p, const struct window_place* at, uint8_t* to) {
  const struct sliding* w = &p->window;
  const uint32_t pixel = w->pixel_bytes, whole = w->columns * pixel, line = w->width * pixel;
  int32_t top = at->top, left = at->left, rows = (int32_t)w->rows, columns = (int32_t)w->columns;
  const int32_t below = top + rows - (int32_t)w->height, beyond = left + columns - (int32_t)w->width;
  if ((top | left) < 0 || below > 0 || beyond > 0) {
    uint32_t skipped = 0;
    pad_run(to, p->padding, w->rows * whole);
    if (top < 0) skipped += (uint32_t)-top * whole, rows += top, top = 0;
    if (left < 0) skipped += (uint32_t)-left * pixel, columns += left, left = 0;
    if (below > 0) rows -= below;
    if (beyond > 0) columns -= beyond;
    if (rows <= 0 || columns <= 0) return;
    to += skipped;
  }
  copy_runs(to, whole, at->image + (uint32_t)top * line + (uint32_t)left * pixel, line, (uint32_t)rows,
            (uint32_t)columns * pixel);
}

static void gather_pixels(const struct patches* p, const struct window_place* at, uint32_t group, uint8_t* to) {
  UNROLLED(1) for (uint32_t row = 0; row < p->window.rows; ++row) {
    UNROLLED(1) for (uint32_t column = 0; column < p->window.columns; ++column, to += p->group_bytes) {
      const uint8_t* pixel = window_pixel(&p->window, at, row, column);
      if (pixel) {
        copy_runs(to, 0, pixel + group * p->group_bytes, 0, 1, p->group_bytes);
      } else {
        pad_run(to, p->padding, p->group_bytes);
      }
    }
  }
}

// Returns `patch`, filled; or a place in the image, if the row lies there as it is.
static inline const uint8_t* gather_patch(const struct patches* p, const struct window_place* at, uint32_t group,
                                          uint8_t* patch) {
  const struct sliding* w = &p->window;
  if (p->is_in_image) {
    return at->image + ((uint32_t)at->top * w->width + (uint32_t)at->left) * w->pixel_bytes + group * p->group_bytes;
  }
  if (p->has_runs) {
    gather_runs(p, at, patch);
  } else {
    gather_pixels(p, at, group, patch);
  }
  return patch;
}

#endif
