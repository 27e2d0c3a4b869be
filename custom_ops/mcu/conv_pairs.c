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

ASSEMBLY_FUNCTION void two_row_products(IN_REGISTER const uint8_t* w, IN_REGISTER const struct pairs_job* job) {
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
  struct window_place at, first;
  // A gathered patch is padded to the weights' unit, and nothing else writes that padding.
  if (!p->patches.is_in_image) pad_run(patches, 0, 2 * m->inputs);
  start_sliding(w, x, &at);
  UNROLLED(1) for (uint32_t left = w->pixels; left; y += filters, slide(w, &at)) {
    const uint32_t is_pair = --left != 0;
    first.image = at.image, first.top = at.top, first.left = at.left;
    if (is_pair) slide(w, &at), --left;
    UNROLLED(1) for (uint32_t group = 0; group < p->patches.groups; ++group) {
      const uint8_t* rows[2];
      rows[0] = gather_patch(&p->patches, &first, group, patches);
      rows[1] = gather_patch(&p->patches, &at, group, p->patches.is_in_image ? patches : patches + m->inputs);
      multiply_pairs(m, group, rows, 2, (uint32_t*)scratch, two_row_products);
      requantize(&m->output, (int32_t*)scratch, group * m->neurons, m->neurons, y);
      if (is_pair)
        requantize(&m->output, (int32_t*)scratch + m->bias_count, group * m->neurons, m->neurons, y + filters);
    }
    if (is_pair) y += filters;
  }
}
