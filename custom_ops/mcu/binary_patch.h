// Where a binary layer on signs gets its patches, as whole words. A dense layer has a source of its own, so that
// a model without convolutions needs neither the code nor the constants of their windows.
#ifndef MAMDEPLOY_BINARY_PATCH_H
#define MAMDEPLOY_BINARY_PATCH_H

#include <stdint.h>

#include "binary_walk.h"
#include "bit_stream.h"

MAMDEPLOY_INLINED void patch_append_signs(void* patch, uint32_t filled, const void* x, uint32_t position,
                                          uint32_t count, int32_t pad_value) {
  if (x && (filled | position) % 32 == 0) {
    const uint32_t* from = (const uint32_t*)x + position / 32;
    uint32_t* to = (uint32_t*)patch + filled / 32;
    MAMDEPLOY_ROLLED
    for (uint32_t words = count / 32; words; --words) *to++ = *from++;
    if (count % 32) *to = low_bits(*from, count % 32);
    return;
  }
  MAMDEPLOY_ROLLED
  for (uint32_t done = 0; done < count; done += 32) {
    const uint32_t some = at_most_a_word(count - done);
    const uint32_t bits =
        x ? read_bits((const uint32_t*)x, position + done, some) : low_bits(pad_value > 0 ? 0xffffffffu : 0, some);
    append_bits((uint32_t*)patch, filled + done, bits, some);
  }
}

struct sign_source {
  const uint32_t* x;
  const void* geometry;
  int32_t pad_value;
  void (*walk)(const void* geometry, const void* job, binary_visit* begin, binary_visit* visit, binary_visit* finish);
  // Padding is -1 unless `pad_value` is 1. Says whether there was any.
  int (*gather)(const struct sign_source* source, const struct binary_place* place, uint32_t group, int32_t pad_value,
                uint32_t* patch);
};

struct sign_images {
  struct binary_pool pool;
  struct binary_window window;
};

static void walk_sign_images(const void* geometry, const void* job, binary_visit* begin, binary_visit* visit,
                             binary_visit* finish) {
  binary_walk(&((const struct sign_images*)geometry)->pool, job, begin, visit, finish);
}

static int gather_sign_images(const struct sign_source* source, const struct binary_place* place, uint32_t group,
                              int32_t pad_value, uint32_t* patch) {
  const struct binary_window* window = &((const struct sign_images*)source->geometry)->window;
  return binary_gather(window, source->x, place, group, pad_value, patch, patch_append_signs);
}

struct sign_rows {
  uint32_t rows, length;
};

static void walk_sign_rows(const void* geometry, const void* job, binary_visit* begin, binary_visit* visit,
                           binary_visit* finish) {
  struct binary_place place;
  MAMDEPLOY_ROLLED
  for (place.output = 0; place.output < ((const struct sign_rows*)geometry)->rows; ++place.output) {
    begin(job, &place), visit(job, &place), finish(job, &place);
  }
}

static int gather_sign_rows(const struct sign_source* source, const struct binary_place* place, uint32_t group,
                            int32_t pad_value, uint32_t* patch) {
  const uint32_t length = ((const struct sign_rows*)source->geometry)->length;
  (void)group;
  patch_append_signs(patch, 0, source->x, place->output * length, length, pad_value);
  return 0;
}

// Defines the kernel `LAYER_KIND` from `struct LAYER` and `LAYER_run`. KIND is `rows` or `images`.
#define SIGN_KERNEL(LAYER, KIND, PAD_VALUE)                                                               \
  struct LAYER##_##KIND {                                                                                 \
    struct sign_##KIND geometry;                                                                          \
    struct LAYER layer;                                                                                   \
  };                                                                                                      \
  static void LAYER##_##KIND(const struct LAYER##_##KIND* p, const uint32_t* x, void* y, void* scratch) { \
    const struct sign_source source = {x, &p->geometry, PAD_VALUE, walk_sign_##KIND, gather_sign_##KIND}; \
    LAYER##_run(&p->layer, &source, y, scratch);                                                          \
  }

#endif
