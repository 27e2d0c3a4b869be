// An int8 convolution for Arm's DSP extension, two pixels and two filters a pass: 12 instructions for 16 products.
#include "int8_pairs.h"
#include "patches.h"

struct conv_pairs {
  struct int8_matrix matrix;
  struct patches patches;
};

#if defined(CORE_DSP)
// clang-format off
#define TWO_ROW_UNIT                                                                                   \
  ".rept 2\n"                                                                                          \
  "ldm r0!, {r2, r3}; ldm r1!, {r4-r7}\n"                                                              \
  "smlad r8, r2, r4, r8; smlad r9, r3, r4, r9; smlad r10, r2, r6, r10; smlad r11, r3, r6, r11\n"       \
  "uxtb16 r2, r2; uxtb16 r3, r3\n"                                                                     \
  "smlad r8, r2, r5, r8; smlad r9, r3, r5, r9; smlad r10, r2, r7, r10; smlad r11, r3, r7, r11\n"       \
  ".endr\n"
#define SECOND_ROW                                                                                     \
  "add r3, lr; ldrd r4, r3, [r3]; add r10, r4, r10, asr #8; add r11, r3, r11, asr #8\n"                \
  "add r5, lr; strd r10, r11, [r5]\n"
// clang-format on

ASSEMBLY_FUNCTION two_row_products(IN_REGISTER const uint8_t* w, IN_REGISTER const struct pairs_job* job) {
  __asm__(PAIRS_LOOP(TWO_ROW_UNIT, SECOND_ROW));
}
#else
static void two_row_products(const uint8_t* w, const struct pairs_job* job) { pair_products(w, job, 2); }
#endif

static void conv_pairs(const struct conv_pairs* p, const uint8_t* x, uint8_t* y, void* scratch) {
  const struct int8_matrix* m = &p->matrix;
  const struct sliding* w = &p->patches.window;
  const uint32_t filters = p->patches.groups * m->neurons;
  uint8_t* patches = (uint8_t*)scratch + p->patches.scratch_offset;
  struct window_place at[2];
  start_sliding(w, x, at);
  for (uint32_t pixel = 0; pixel < w->pixels; pixel += 2) {
    const uint32_t count = pixel + 1 < w->pixels ? 2 : 1;
    at[1].image = at[0].image, at[1].top = at[0].top, at[1].left = at[0].left;
    if (count == 2) slide(w, at + 1);
    for (uint32_t group = 0; group < p->patches.groups; ++group) {
      const uint8_t* rows[2];
      for (uint32_t i = 0; i < 2; ++i) rows[i] = gather_patch(&p->patches, at + i, group, patches + i * m->inputs);
      multiply_pairs(m, group, rows, 2, (uint32_t*)scratch, two_row_products);
      for (uint32_t i = 0; i < count; ++i) {
        const int32_t* sums = (int32_t*)scratch + i * m->bias_count;
        requantize(&m->output, sums, group * m->neurons, m->neurons, y + (pixel + i) * filters);
      }
    }
    for (uint32_t i = 0; i < count; ++i) slide(w, at);
  }
}
