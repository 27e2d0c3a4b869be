// A sliced binary layer that gives signs. A counter starts at `2^(planes - 1) - threshold - n` and gains `2 * B`, so
// its top plane is the result of the comparison. The largest accumulator of a pool passes if any does.
#ifndef MAMDEPLOY_BINARY_SLICED_H
#define MAMDEPLOY_BINARY_SLICED_H

#include "binary_slices.h"

struct binary_sliced {
  struct binary_slices slices;
  // [class][listed sign: +1, -1][blocks][planes]: `2^(planes - 1) - threshold`.
  const uint32_t* starts;
  // [blocks]: the results to invert.
  const uint32_t* flips;
};

struct sliced_job {
  const struct binary_sliced* p;
  const struct sign_source* source;
  // `passed` has a word for each block, before the rest of the scratch.
  uint32_t *y, *passed;
};

MAMDEPLOY_APART void sliced_start(const uint32_t* starts, uint32_t listed, uint32_t* counter, uint32_t planes) {
  uint32_t borrow = 0;
  MAMDEPLOY_ROLLED
  for (; planes; --planes, listed >>= 1) {
    const uint32_t start = *starts++, bit = 0u - (listed & 1), differ = bit ^ borrow;
    *counter++ = start ^ differ;
    borrow ^= differ & ~(start ^ borrow);
  }
}

static void sliced_begin(const void* data, const struct binary_place* place) {
  const struct sliced_job* job = (const struct sliced_job*)data;
  (void)place;
  MAMDEPLOY_ROLLED
  for (uint32_t block = job->p->slices.blocks; block--;) job->passed[block] = 0;
}

static void sliced_visit(const void* data, const struct binary_place* place) {
  const struct sliced_job* job = (const struct sliced_job*)data;
  const struct binary_slices* p = &job->p->slices;
  const uint32_t planes = p->planes, size = p->blocks * planes;
  uint32_t *passed = job->passed, *counters = passed + p->blocks;
  const struct sliced_pixel pixel = sliced_gather(p, job->source, place, counters);
  const uint32_t* starts = job->p->starts + (2 * pixel.kind + (pixel.invert & 1)) * size;
  MAMDEPLOY_ROLLED
  for (uint32_t i = 0; i < size; i += planes) sliced_start(starts + i, pixel.listed, counters + i, planes);
  sliced_count(p, counters);
  MAMDEPLOY_ROLLED
  for (uint32_t top = planes - 1; top < size; top += planes) *passed++ |= counters[top] ^ pixel.invert;
}

static void sliced_finish(const void* data, const struct binary_place* place) {
  const struct sliced_job* job = (const struct sliced_job*)data;
  const uint32_t neurons = job->p->slices.neurons;
  MAMDEPLOY_ROLLED
  for (uint32_t done = 0; done < neurons; done += 32) {
    const uint32_t count = at_most_a_word(neurons - done), bits = job->passed[done / 32] ^ job->p->flips[done / 32];
    append_bits(job->y, place->output * neurons + done, low_bits(bits, count), count);
  }
}

MAMDEPLOY_APART void binary_sliced_run(const struct binary_sliced* p, const struct sign_source* source, void* y,
                                       void* scratch) {
  const struct sliced_job job = {p, source, (uint32_t*)y, (uint32_t*)scratch};
  source->walk(source->geometry, &job, sliced_begin, sliced_visit, sliced_finish);
}

#endif
