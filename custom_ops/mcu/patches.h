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

// Copies `rows` runs of `count` bytes, which lie `to_step` and `from_step` apart. Neither number is 0.
#if defined(CORE_DSP)
// clang-format off
ASSEMBLY_FUNCTION void copy_runs(IN_REGISTER uint8_t* to, IN_REGISTER const uint8_t* from, IN_REGISTER uint32_t count,
                                 IN_REGISTER uint32_t rows, IN_REGISTER uint32_t to_step,
                                 IN_REGISTER uint32_t from_step) {
  __asm__(
      "push {r4-r8, lr}; ldrd r8, r12, [sp, #24]\n"
      "cmp r2, #4; bcc 5f\n"
      "orr r4, r0, r1; orr r4, r4, r8; orr r4, r4, r12; lsls r4, r4, #30; it eq; tsteq r2, #15; beq 3f\n"
      // Words from the end, the last of which may overlap the first.
      "1: subs r5, r2, #4\n"
      "2: ldr r4, [r1, r5]; str r4, [r0, r5]; subs r5, #4; bgt 2b\n"
      "ldr r4, [r1]; str r4, [r0]; add r0, r8; add r1, r12; subs r3, #1; bne 1b\n"
      "pop {r4-r8, pc}\n"
      // Aligned blocks of 16 bytes.
      "3: add lr, r1, r2\n"
      "4: ldm r1!, {r4-r7}; stm r0!, {r4-r7}; cmp r1, lr; bne 4b\n"
      "subs r0, r0, r2; subs r1, r1, r2; add r0, r8; add r1, r12; subs r3, #1; bne 3b\n"
      "pop {r4-r8, pc}\n"
      "5: subs r5, r2, #1\n"
      "6: ldrb r4, [r1, r5]; strb r4, [r0, r5]; subs r5, #1; bcs 6b\n"
      "add r0, r8; add r1, r12; subs r3, #1; bne 5b\n"
      "pop {r4-r8, pc}\n");
}
// clang-format on
#else
static void copy_runs(uint8_t* to, const uint8_t* from, uint32_t count, uint32_t rows, uint32_t to_step,
                      uint32_t from_step) {
  UNROLLED(1) for (uint32_t row = 0; row < rows; ++row) {
    UNROLLED(4) for (uint32_t i = 0; i < count; ++i) to[row * to_step + i] = from[row * from_step + i];
  }
}
#endif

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
  const uint8_t* corner = at->image + (uint32_t)top * line + (uint32_t)left * pixel;
  copy_runs(to, corner, (uint32_t)columns * pixel, (uint32_t)rows, whole, line);
}

static void gather_pixels(const struct patches* p, const struct window_place* at, uint32_t group, uint8_t* to) {
  UNROLLED(1) for (uint32_t row = 0; row < p->window.rows; ++row) {
    UNROLLED(1) for (uint32_t column = 0; column < p->window.columns; ++column, to += p->group_bytes) {
      const uint8_t* pixel = window_pixel(&p->window, at, row, column);
      if (pixel) {
        copy_runs(to, pixel + group * p->group_bytes, p->group_bytes, 1, 0, 0);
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
