// int8 products for Arm's DSP extension, whose SMLAD multiplies two pairs of int16.
//
// Widening four weights takes two instructions; this saves one. A half word of weights is `256 h + l`, with a signed
// h and l = w + 128. Its inputs a and b become the int16 values `a` and `256 (b - 128) + 255 - a`, and then
//
//     (256 h + l) a  +  l (256 (b - 128) + 255 - a)  =  256 (h a + l (b - 128)) + 255 l
//
// needs only l to be taken out. The sums start at -256 * 128 * sum(b - 128), which turns l into w, and what is
// constant is in the bias. They have 24 bits left, which is enough for a part of 256 inputs at a time.
//
// The weights are [part][neurons / 2][inputs / 4][2][4], with the neurons padded to 2, and the inputs to 16 for one
// row of inputs a pass, or to 8 for two.
#ifndef MAMDEPLOY_INT8_PAIRS_H
#define MAMDEPLOY_INT8_PAIRS_H

#include "cores.h"
#include "int8_matrix.h"

#define PAIRS_PART 256

// One part's products: to[row][n] = from[row][n] + the sum.
struct pairs_job {
  // The starts of the sums as [2 rows][2], then the inputs as [inputs / 4][rows][2], in `units` of 32 bytes.
  uint32_t* wide;
  const uint32_t* from[2];
  uint32_t* to[2];
  uint32_t neurons, units;
};

// Returns `odd` plus the word's odd bytes, as two sums of 16 bits.
static inline uint32_t widen_word(uint32_t word, uint32_t* wide, uint32_t odd) {
  wide[0] = word & 0x00ff00ff, wide[1] = word ^ 0x80ff80ff;
#if defined(CORE_DSP)
  __asm__("uxtab16 %0, %0, %1, ror #8" : "+r"(odd) : "r"(word));
  return odd;
#else
  return odd + (word >> 8 & 0x00ff00ff);
#endif
}

// Widens one row's `count` inputs, and zeros up to `padded`, into pairs of words that lie `step` apart.
static inline void widen_inputs(const uint8_t* x, uint32_t count, uint32_t padded, uint32_t* start, uint32_t* wide,
                                uint32_t step) {
  uint32_t odd = 0, done = count & ~7u;
  const uint8_t* next = x;
  UNROLLED(1) for (; next != x + done; next += 8, wide += 2 * step) {
    const uint32_t first = word_at(next), second = word_at(next + 4);
    odd = widen_word(second, wide + step, widen_word(first, wide, odd));
  }
  UNROLLED(1) for (; done < padded; done += 4, wide += step) {
    uint32_t word = 0;
    UNROLLED(1) for (uint32_t i = done + 4 < count ? done + 4 : count; i > done;) word = word << 8 | x[--i];
    odd = widen_word(word, wide, odd);
  }
  start[0] = start[1] = (64 * padded - (odd & 0xffff) - (odd >> 16)) << 15;
}

#if defined(CORE_DSP)
// r0 is the weights, r1 the inputs, r12 their end, r8 to r11 the sums, and lr `to[0]`. The stack holds what each pair
// of neurons needs again, with the other arrays as distances from lr. An odd count of units skips the loop's first.
// clang-format off
#define PAIRS_LOOP(unit, second_row)                                                                      \
  "push {r4-r11, lr}; ldm r1, {r1-r7}\n"                                                                  \
  "mov lr, r4; subs r2, r2, r4; subs r3, r3, r4; subs r5, r5, r4; add r6, r4, r6, lsl #2\n"               \
  "add r12, r1, r7, lsl #5; add r12, r12, #16; and r7, r7, #1; push {r1-r3, r5-r7}\n"                     \
  "1: ldm r1!, {r8-r11}; cbnz r7, 3f\n"                                                                   \
  "2:\n" unit "3:\n" unit "cmp r1, r12; bne 2b\n"                                                         \
  "ldm sp, {r1-r3, r5-r7}\n" second_row                                                                   \
  "add r2, lr; ldrd r4, r2, [r2]; add r8, r4, r8, asr #8; add r9, r2, r9, asr #8; stm lr!, {r8, r9}\n"    \
  "cmp lr, r6; bne 1b\n"                                                                                  \
  "add sp, #24; pop {r4-r11, pc}\n"
// clang-format on
#else
static inline uint32_t dual_product(uint32_t a, uint32_t b) {
  return (uint32_t)((int16_t)a * (int16_t)b) + (uint32_t)(((int32_t)a >> 16) * ((int32_t)b >> 16));
}

static inline void pair_products(const uint8_t* w, const struct pairs_job* job, uint32_t rows) {
  const uint32_t words = job->units * 4 / rows;
  for (uint32_t row = 0; row < rows; ++row) {
    for (uint32_t neuron = 0; neuron < job->neurons; ++neuron) {
      const uint8_t* own = w + (neuron / 2 * 2 * words + neuron % 2) * 4;
      uint32_t sum = job->wide[2 * row];
      for (uint32_t i = 0; i < words; ++i) {
        const uint32_t weights = word_at(own + 8 * i), *x = job->wide + 4 + 2 * (i * rows + row);
        sum += dual_product(weights, x[0]) + dual_product(weights & 0x00ff00ff, x[1]);
      }
      job->to[row][neuron] = job->from[row][neuron] + (uint32_t)((int32_t)sum >> 8);
    }
  }
}
#endif

// The sums of one or two rows of inputs, `bias_count` for each, go to the start of `scratch`.
static inline void multiply_pairs(const struct int8_matrix* m, uint32_t group, const uint8_t* const* x, uint32_t rows,
                                  uint32_t* scratch, void (*products)(const uint8_t*, const struct pairs_job*)) {
  const uint32_t neurons = m->bias_count, unit = 16 / rows;
  const uint8_t* w = m->weights + group * m->weight_count;
  struct pairs_job job;
  job.wide = scratch + rows * neurons;
  job.from[0] = job.from[1] = (const uint32_t*)m->bias + group * neurons;
  job.to[0] = scratch, job.to[1] = scratch + neurons;
  job.neurons = neurons;
  UNROLLED(1) for (uint32_t done = 0; done < m->inputs; done += PAIRS_PART) {
    const uint32_t count = m->inputs - done < PAIRS_PART ? m->inputs - done : PAIRS_PART;
    job.units = (count + unit - 1) / unit;
    for (uint32_t row = 0; row < rows; ++row) {
      widen_inputs(x[row] + done, count, job.units * unit, job.wide + 2 * row, job.wide + 4 + 2 * row, 2 * rows);
    }
    products(w, &job);
    w += job.units * unit * neurons;
    job.from[0] = job.to[0], job.from[1] = job.to[1];
  }
}

#endif
