// A sliced binary layer that gives float32 or int32, by reading its counters back as integers.
#ifndef MAMDEPLOY_BINARY_SLICED_SUMS_H
#define MAMDEPLOY_BINARY_SLICED_SUMS_H

#include "binary_output.h"
#include "binary_slices.h"

struct binary_sliced_sums {
  struct binary_slices slices;
  struct binary_output output;
  // [class][listed sign: +1, -1][blocks * 32]: what to add to twice the listed weights' sum, or to its negation.
  const int16_t* offsets;
};

MAMDEPLOY_APART void sliced_sums_block(const uint32_t* counter, uint32_t planes, const struct sliced_pixel* pixel,
                                       const int16_t* offsets, int32_t* best) {
  const int32_t factor = pixel->invert ? -2 : 2, listed = (int32_t)pixel->listed;
  MAMDEPLOY_ROLLED
  for (uint32_t i = 0; i < 16; ++i) {
    // The neurons i and i + 16.
    uint32_t both = 0;
    MAMDEPLOY_ROLLED
    for (uint32_t plane = planes - 1; plane; --plane) both = 2 * (both + (counter[plane] >> i & 0x10001));
    const int32_t low = factor * ((int32_t)(both & 0xffff) - listed) + offsets[i];
    const int32_t high = factor * ((int32_t)(both >> 16) - listed) + offsets[i + 16];
    if (low > best[i]) best[i] = low;
    if (high > best[i + 16]) best[i + 16] = high;
  }
}

static void sliced_sums_visit(const void* data, const struct binary_place* place) {
  const struct binary_job* job = (const struct binary_job*)data;
  const struct binary_sliced_sums* kernel = (const struct binary_sliced_sums*)job->kernel;
  const struct binary_slices* p = &kernel->slices;
  uint32_t* counters = (uint32_t*)job->best + 32 * p->blocks;
  const struct sliced_pixel pixel = sliced_gather(p, (const struct sign_source*)job->x, place, counters);
  const int16_t* offsets = kernel->offsets + (2 * pixel.kind + (pixel.invert & 1)) * 32 * p->blocks;
  MAMDEPLOY_ROLLED
  for (uint32_t i = p->blocks * p->planes; i--;) counters[i] = 0;
  sliced_count(p, counters);
  MAMDEPLOY_ROLLED
  for (uint32_t block = 0; block < p->blocks; ++block) {
    sliced_sums_block(counters + block * p->planes, p->planes, &pixel, offsets + 32 * block, job->best + 32 * block);
  }
}

MAMDEPLOY_APART void binary_sliced_sums_run(const struct binary_sliced_sums* p, const struct sign_source* source,
                                            void* y, void* scratch) {
  const struct binary_job job = {p, source, &p->output, y, (int32_t*)scratch};
  source->walk(source->geometry, &job, binary_begin, sliced_sums_visit, binary_finish_integers);
}

#endif
