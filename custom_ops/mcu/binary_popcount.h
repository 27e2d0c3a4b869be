// A binary layer on signs, a neuron at a time: `acc = length - 2 * popcount(x ^ w)`, counted by carry-save adders.
#ifndef MAMDEPLOY_BINARY_POPCOUNT_H
#define MAMDEPLOY_BINARY_POPCOUNT_H

#include "binary_output.h"
#include "binary_patch.h"
#include "carry_save.h"

struct binary_popcount {
  struct binary_output output;
  // [neurons][words], with spare bits of 0. In each whole block of 8, an odd word is XORed with the one before.
  const uint32_t* weights;
  uint32_t length, words;
};

CARRY_SAVE(bit, uint32_t)

MAMDEPLOY_INLINED struct bit_pair mismatched_pair(const uint32_t* x, const uint32_t* w) {
  return bit_pair_of(x[0] ^ w[0], x[1] ^ w[1]);
}

MAMDEPLOY_APART uint32_t count_mismatches(const uint32_t* x, const uint32_t* w, uint32_t words) {
  uint32_t total = 0, bytes = 0;
  if (words >= 8) {
    const uint32_t* end = x + (words & ~7u);
    uint32_t ones = 0, twos = 0, fours = 0;
    MAMDEPLOY_ROLLED
    do {
      const struct bit_pair a = bit_add_pairs(&ones, mismatched_pair(x, w), mismatched_pair(x + 2, w + 2));
      const struct bit_pair b = bit_add_pairs(&ones, mismatched_pair(x + 4, w + 4), mismatched_pair(x + 6, w + 6));
      total += sum_of_bytes(ones_by_byte(bit_add_pair(&fours, bit_add_pairs(&twos, a, b))));
      x += 8, w += 8;
    } while (x != end);
    total = 8 * total + sum_of_bytes(ones_by_byte(ones) + 2 * ones_by_byte(twos) + 4 * ones_by_byte(fours));
  }
  MAMDEPLOY_ROLLED
  for (words %= 8; words; --words) bytes += ones_by_byte(*x++ ^ *w++);
  return total + sum_of_bytes(bytes);
}

// For rows of under 8 words, where a call of `count_mismatches` for each would cost as much as the counting.
MAMDEPLOY_APART void popcount_short_rows(const struct binary_popcount* p, const uint32_t* patch, const uint32_t* w,
                                         int32_t* best) {
  const uint32_t words = p->words, length = p->length;
  MAMDEPLOY_ROLLED
  for (const int32_t* end = best + p->output.neurons; best != end; ++best, w += words) {
    uint32_t bytes = 0, i = words;
    MAMDEPLOY_ROLLED
    do {
      --i;
      bytes += ones_by_byte(patch[i] ^ w[i]);
    } while (i);
    const int32_t sum = (int32_t)(length - 2 * sum_of_bytes(bytes));
    if (sum > *best) *best = sum;
  }
}

MAMDEPLOY_APART int popcount_patch(const struct binary_job* job, const struct binary_place* place, uint32_t group,
                                   int32_t pad_value, uint32_t* patch) {
  const struct binary_popcount* p = (const struct binary_popcount*)job->kernel;
  const struct sign_source* source = (const struct sign_source*)job->x;
  const int is_padded = source->gather(source, place, group, pad_value, patch);
  MAMDEPLOY_ROLLED
  for (uint32_t i = 0; i < (p->words & ~7u); i += 2) patch[i + 1] ^= patch[i];
  return is_padded;
}

MAMDEPLOY_APART void popcount_visit(const void* data, const struct binary_place* place) {
  const struct binary_job* job = (const struct binary_job*)data;
  const struct binary_popcount* p = (const struct binary_popcount*)job->kernel;
  const uint32_t *weights = p->weights, words = p->words;
  const int32_t pad_value = ((const struct sign_source*)job->x)->pad_value;
  int32_t* best = job->best;
  uint32_t *patch = (uint32_t*)best + p->output.groups * p->output.neurons, *other = patch + words;
  for (uint32_t group = 0; group < p->output.groups; ++group) {
    // Padding of 0 is neither bit, but the mean of both.
    const int has_zeros = popcount_patch(job, place, group, pad_value, patch) && !pad_value;
    if (words < 8 && !has_zeros) {
      popcount_short_rows(p, patch, weights, best);
      best += p->output.neurons, weights += p->output.neurons * words;
      continue;
    }
    if (has_zeros) popcount_patch(job, place, group, 1, other);
    MAMDEPLOY_ROLLED
    for (const int32_t* end = best + p->output.neurons; best != end; ++best, weights += words) {
      const uint32_t wrong = count_mismatches(patch, weights, words);
      const uint32_t twice = wrong + (has_zeros ? count_mismatches(other, weights, words) : wrong);
      const int32_t sum = (int32_t)p->length - (int32_t)twice;
      if (sum > *best) *best = sum;
    }
  }
}

MAMDEPLOY_APART void binary_popcount_run(const struct binary_popcount* p, const struct sign_source* source, void* y,
                                         void* scratch) {
  const struct binary_job job = {p, source, &p->output, y, (int32_t*)scratch};
  source->walk(source->geometry, &job, binary_begin, popcount_visit, binary_finish_integers);
}

#endif
