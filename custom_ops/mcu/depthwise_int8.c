// An int8 convolution whose filters each read one channel.
#include "cores.h"
#include "requantize.h"
#include "sliding.h"

struct depthwise_int8 {
  // [filters / 4][1 + taps / 2][4], both padded: the biases, then the weights of two taps as int16 in each word.
  const int32_t* weights;
  // A pixel of zero points.
  const uint8_t* padding;
  // The multiplier is the filters for each channel.
  uint32_t filters, multiplier, block_words;
  struct sliding window;
  struct requantize output;
};

#if defined(CORE_HELIUM)
// clang-format off
#define FOUR_BLOCKS(step) step("q4", "r6") step("q5", "r7") step("q6", "r8") step("q7", "r9")
#define START_BLOCK(sum, w) "vldrw.u32 " sum ", [" w "], #16\n"
#define FIRST_TAP(sum, w)                                                              \
  "vldrb.u32 q0, [r4], #4; vldrw.u32 q1, [" w "], #16; vmullb.s16 q2, q0, q1; vadd.i32 " sum ", " sum ", q2\n"
#define BOTH_TAPS(sum, w)                                                              \
  FIRST_TAP(sum, w)                                                                    \
  "vldrb.u32 q0, [r5], #4; vshl.i32 q0, q0, #16; vmullt.s16 q2, q0, q1; vadd.i32 " sum ", " sum ", q2\n"
#define STORE_BLOCK(sum, w) "vstrw.32 " sum ", [r2], #16\n"

// As depthwise_blocks from channel 0, but 16 filters at a time.
ASSEMBLY_FUNCTION void depthwise_vectors(IN_REGISTER const int32_t* w, IN_REGISTER const uint8_t* const* taps,
                                         IN_REGISTER uint32_t* sums, IN_REGISTER uint32_t end,
                                         IN_REGISTER uint32_t block_bytes) {
  __asm__(
      "ldr r12, [sp]; push {r4-r9, lr}; vpush {d8-d15}; mov lr, #0; mov r9, r0\n"
      "1: mov r6, r9; add r7, r6, r12; add r8, r7, r12; add r9, r8, r12\n" FOUR_BLOCKS(START_BLOCK)
      "mov r0, r1; b 3f\n"
      "2: add r4, lr; add r5, lr\n" FOUR_BLOCKS(BOTH_TAPS)
      "3: ldm r0!, {r4, r5}; cmp r5, #0; bne 2b\n"
      "cmp r4, #0; beq 4f; add r4, lr\n" FOUR_BLOCKS(FIRST_TAP)
      "4:\n" FOUR_BLOCKS(STORE_BLOCK) "add lr, lr, #16; cmp lr, r3; bne 1b\n"
      "vpop {d8-d15}; pop {r4-r9, pc}\n");
}
// clang-format on
#endif

// The sums of the filters from `first` to `end`, four at a time. Two nulls end the taps.
#if defined(CORE_DSP)
// clang-format off
ASSEMBLY_FUNCTION void depthwise_blocks(IN_REGISTER const int32_t* w, IN_REGISTER const uint8_t* const* taps,
                                        IN_REGISTER uint32_t* sums, IN_REGISTER uint32_t end,
                                        IN_REGISTER uint32_t first) {
  __asm__(
      // lr is the channel, and r8 to r11 are the sums.
      "push {r1-r11, lr}; ldr lr, [sp, #48]\n"
      "1: ldm r0!, {r8-r11}; ldm r1!, {r2, r3}; cbz r3, 3f\n"
      "2: ldr r2, [r2, lr]; ldr r3, [r3, lr]; ldm r0!, {r4-r7}\n"
      "pkhbt r12, r2, r3, lsl #16; pkhtb r3, r3, r2, asr #16\n"
      "uxtb16 r2, r12; smlad r8, r2, r4, r8; uxtb16 r2, r12, ror #8; smlad r9, r2, r5, r9\n"
      "uxtb16 r2, r3; smlad r10, r2, r6, r10; uxtb16 r2, r3, ror #8; smlad r11, r2, r7, r11\n"
      "ldm r1!, {r2, r3}; cmp r3, #0; bne 2b\n"
      "3: cbz r2, 4f\n"
      "ldr r2, [r2, lr]; ldm r0!, {r4-r7}; uxtb16 r3, r2, ror #8; uxtb16 r2, r2\n"
      "smlabb r8, r2, r4, r8; smlabb r9, r3, r5, r9; smlatb r10, r2, r6, r10; smlatb r11, r3, r7, r11\n"
      "4: ldm sp, {r1-r3}; add r2, r2, lr, lsl #2; stm r2, {r8-r11}\n"
      "add lr, lr, #4; cmp lr, r3; bne 1b\n"
      "pop {r1-r11, pc}\n");
}
// clang-format on
#else
static void depthwise_blocks(const int32_t* w, const uint8_t* const* taps, uint32_t* sums, uint32_t end,
                             uint32_t first) {
  for (uint32_t channel = first; channel < end; channel += 4) {
    uint32_t a = (uint32_t)w[0], b = (uint32_t)w[1], c = (uint32_t)w[2], d = (uint32_t)w[3];
    w += 4;
    for (const uint8_t* const* tap = taps; tap[0]; tap += 2, w += 4) {
      const uint8_t* x = tap[0] + channel;
      a += (uint32_t)((int16_t)w[0] * x[0]), b += (uint32_t)((int16_t)w[1] * x[1]);
      c += (uint32_t)((int16_t)w[2] * x[2]), d += (uint32_t)((int16_t)w[3] * x[3]);
      if (!tap[1]) continue;
      x = tap[1] + channel;
      a += (uint32_t)((w[0] >> 16) * x[0]), b += (uint32_t)((w[1] >> 16) * x[1]);
      c += (uint32_t)((w[2] >> 16) * x[2]), d += (uint32_t)((w[3] >> 16) * x[3]);
    }
    sums[channel] = a, sums[channel + 1] = b, sums[channel + 2] = c, sums[channel + 3] = d;
  }
}
#endif

static uint32_t depthwise_sum(const int32_t* w, const uint8_t* const* tap, uint32_t channel) {
  uint32_t sum = (uint32_t)*w;
  UNROLLED(1) for (; tap[0]; tap += 2) {
    w += 4;
    sum += (uint32_t)((int16_t)*w * tap[0][channel] + (tap[1] ? (*w >> 16) * tap[1][channel] : 0));
  }
  return sum;
}

static void depthwise_int8(const struct depthwise_int8* p, const uint8_t* x, uint8_t* y, void* scratch) {
  const struct sliding* w = &p->window;
  const uint32_t in_blocks = p->multiplier == 1 ? p->filters & ~3u : 0;
  uint32_t* sums = (uint32_t*)scratch;
  const uint8_t** taps = tap_list(sums + p->filters);
  struct window_place at;
  start_sliding(w, x, &at);
  for (uint32_t pixel = 0; pixel < w->pixels; ++pixel, y += p->filters, slide(w, &at)) {
    const uint8_t** end = list_taps(w, &at, p->padding, taps);
    end[0] = end[1] = 0;
    uint32_t done = 0;
#if defined(CORE_HELIUM)
    done = in_blocks & ~15u;
    if (done) depthwise_vectors(p->weights, taps, sums, done, 4 * p->block_words);
#endif
    if (done < in_blocks) depthwise_blocks(p->weights + done / 4 * p->block_words, taps, sums, in_blocks, done);
    for (uint32_t filter = in_blocks, channel = in_blocks; filter < p->filters; ++channel) {
      UNROLLED(1) for (uint32_t copy = 0; copy < p->multiplier; ++copy, ++filter) {
        sums[filter] = depthwise_sum(p->weights + filter / 4 * p->block_words + filter % 4, taps, channel);
      }
    }
    requantize(&p->output, (int32_t*)sums, 0, p->filters, y);
  }
}
