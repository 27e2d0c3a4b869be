// A binary convolution's patch of signs, as whole words.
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

// Padding is -1 unless `pad_value` is 1. Says whether there was any.
MAMDEPLOY_APART int gather_signs(const struct binary_window* window, const uint32_t* x,
                                 const struct binary_place* place, uint32_t group, int32_t pad_value, uint32_t* patch) {
  return binary_gather(window, x, place, group, pad_value, patch, patch_append_signs);
}

#endif
