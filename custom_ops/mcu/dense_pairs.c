// A dense int8 layer for Arm's DSP extension: 14 instructions for 16 products.
#include "int8_pairs.h"

struct dense_pairs {
  struct int8_matrix matrix;
  uint32_t rows;
};

#if defined(CORE_DSP)
// clang-format off
#define ONE_ROW_UNIT                                                                                        \
  ".rept 2\n"                                                                                               \
  "ldm r0!, {r2, r3, r10, r11}; ldm r1!, {r4-r7}\n"                                                         \
  "smlad r8, r2, r4, r8; uxtb16 r2, r2; smlad r9, r3, r4, r9; uxtb16 r3, r3\n"                              \
  "smlad r8, r2, r5, r8; smlad r9, r3, r5, r9\n"                                                            \
  "smlad r8, r10, r6, r8; uxtb16 r2, r10; smlad r9, r11, r6, r9; uxtb16 r3, r11\n"                          \
  "smlad r8, r2, r7, r8; smlad r9, r3, r7, r9\n"                                                            \
  ".endr\n"
// clang-format on

ASSEMBLY_FUNCTION void one_row_products(IN_REGISTER const uint8_t* w, IN_REGISTER const struct pairs_job* job) {
  __asm__(PAIRS_LOOP(ONE_ROW_UNIT, ""));
}
#else
static void one_row_products(const uint8_t* w, const struct pairs_job* job) { pair_products(w, job, 1); }
#endif

static void multiply_one_row(const struct int8_matrix* m, uint32_t group, const uint8_t* x, uint32_t* scratch) {
  multiply_pairs(m, group, &x, 1, scratch, one_row_products);
}

static void dense_pairs(const struct dense_pairs* p, const uint8_t* x, void* y, void* scratch) {
  multiply_rows(&p->matrix, p->rows, x, y, scratch, multiply_one_row);
}
