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
  // Whether each row of the window is one run of the image's bytes.
  uint8_t has_runs;
};

// Copies `count` bytes, and returns their end.
static inline uint8_t* copy_run(uint8_t* to, const uint8_t* from, uint32_t count) {
  if (count & 1) *to++ = *from++;
  if (count & 2) *to++ = *from++, *to++ = *from++;
  if (count & 4) put_word(to, word_at(from)), to += 4, from += 4;
  for (count /= 8; count; --count, to += 8, from += 8) {
    const uint32_t first = word_at(from), second = word_at(from + 4);
    put_word(to, first), put_word(to + 4, second);
  }
  return to;
}

static inline uint8_t* pad_run(uint8_t* to, uint32_t padding, uint32_t count) {
  for (; count & 3; --count) *to++ = (uint8_t)padding;
  for (; count; count -= 4, to += 4) put_word(to, padding);
  return to;
}

static void gather_runs(const struct patches* p, const struct window_place* at, uint8_t* to) {
  const struct sliding* w = &p->window;
  const int32_t columns = (int32_t)w->columns, left = at->left, room = (int32_t)w->width - left;
  const int32_t first = left < 0 ? -left : 0, last = room < columns ? room : columns;
  const uint32_t pixel = w->pixel_bytes, whole = w->columns * pixel, line = w->width * pixel;
  const uint32_t height = first < last ? w->height : 0, count = (uint32_t)(last - first) * pixel;
  const uint32_t offset = (uint32_t)(left + first) * pixel, step = (uint32_t)w->row_dilation;
  const uint8_t* image = at->image;
  uint32_t down = (uint32_t)at->top, rows = w->rows;
  if (count != whole) {
    pad_run(to, p->padding, rows * whole);
    if (!height) return;
    to += (uint32_t)first * pixel;
  }
  for (uint32_t done = 0; rows; --rows, down += step, done += whole) {
    if (down < height) {
      copy_run(to + done, image + down * line + offset, count);
    } else if (count == whole) {
      pad_run(to + done, p->padding, whole);
    }
  }
}

// Returns `patch`, filled; or a place in the image, if the row lies there as it is.
static inline const uint8_t* gather_patch(const struct patches* p, const struct window_place* at, uint32_t group,
                                          uint8_t* patch) {
  const struct sliding* w = &p->window;
  if (p->has_runs) {
    const uint8_t* run = w->rows == 1 ? window_pixel(w, at, 0, 0) : 0;
    if (run && (uint32_t)at->left + w->columns <= w->width) return run;
    gather_runs(p, at, patch);
    return patch;
  }
  uint8_t* to = patch;
  for (uint32_t row = 0; row < w->rows; ++row) {
    for (uint32_t column = 0; column < w->columns; ++column) {
      const uint8_t* pixel = window_pixel(w, at, row, column);
      to = pixel ? copy_run(to, pixel + group * p->group_bytes, p->group_bytes)
                 : pad_run(to, p->padding, p->group_bytes);
    }
  }
  return patch;
}

#endif
