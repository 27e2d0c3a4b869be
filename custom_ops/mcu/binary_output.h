// The last step of the binary kernels that keep an accumulator for each neuron.
#ifndef MAMDEPLOY_BINARY_OUTPUT_H
#define MAMDEPLOY_BINARY_OUTPUT_H

#include <stdint.h>

#include "binary_walk.h"
#include "bit_stream.h"
#include "float_rank.h"

struct binary_output {
  // For signs: the least accumulator that gives a bit of 1, and a stream of the bits that are then inverted.
  const int32_t* thresholds;
  const uint32_t* flips;
  // For float32: pairs of scale and offset. With neither, `y` is the int32 accumulator.
  const float* affine;
  // A group has `neurons`, and its accumulators start `spacing` after the last group's.
  uint32_t groups, neurons, spacing;
};

// A layer at work. `best` holds the pool's largest accumulators, and is the start of the scratch.
struct binary_job {
  const void *kernel, *x;
  const struct binary_output* output;
  void* y;
  int32_t* best;
};

static void binary_begin(const void* data, const struct binary_place* place) {
  const struct binary_job* job = (const struct binary_job*)data;
  int32_t* best = job->best;
  (void)place;
  MAMDEPLOY_ROLLED
  for (uint32_t left = job->output->groups * job->output->spacing; left; --left) *best++ = INT32_MIN;
}

MAMDEPLOY_APART void binary_signs(const struct binary_output* o, const int32_t* best, uint32_t first, uint32_t* y,
                                  uint32_t position) {
  for (uint32_t done = 0; done < o->neurons; done += 32) {
    const uint32_t count = at_most_a_word(o->neurons - done);
    const int32_t *sums = best + done, *thresholds = o->thresholds + first + done;
    uint32_t bits = 0;
    MAMDEPLOY_ROLLED
    for (uint32_t i = count; i--;) bits = 2 * bits + (sums[i] >= thresholds[i]);
    append_bits(y, position + done, bits ^ read_bits(o->flips, first + done, count), count);
  }
}

MAMDEPLOY_INLINED void binary_finish(const struct binary_job* job, uint32_t pixel, int holds_ranks) {
  const struct binary_output* o = job->output;
  for (uint32_t group = 0; group < o->groups; ++group) {
    const uint32_t first = group * o->neurons, position = pixel * o->groups * o->neurons + first;
    const int32_t* best = job->best + group * o->spacing;
    if (o->thresholds) {
      binary_signs(o, best, first, (uint32_t*)job->y, position);
    } else if (o->affine) {
      const float* affine = o->affine + 2 * first;
      MAMDEPLOY_ROLLED
      for (float *y = (float*)job->y + position, *end = y + o->neurons; y != end; ++best, affine += 2) {
        // Volatile, so that no compiler fuses the two roundings into one.
        const volatile float scaled = (holds_ranks ? unranked(*best) : (float)*best) * affine[0];
        *y++ = scaled + affine[1];
      }
    } else {
      MAMDEPLOY_ROLLED
      for (int32_t *y = (int32_t*)job->y + position, *end = y + o->neurons; y != end;) *y++ = *best++;
    }
  }
}

static inline void binary_finish_integers(const void* job, const struct binary_place* place) {
  binary_finish((const struct binary_job*)job, place->output, 0);
}

static inline void binary_finish_ranks(const void* job, const struct binary_place* place) {
  binary_finish((const struct binary_job*)job, place->output, 1);
}

#endif
