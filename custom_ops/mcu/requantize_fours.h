// The two fast forms of requantize.h, four sums a pass, for cores with the DSP extension.
// Each takes a count of 4 or more, and returns how many sums it leaves: the long form stops before any near a tie.
#ifndef MAMDEPLOY_REQUANTIZE_FOURS_H
#define MAMDEPLOY_REQUANTIZE_FOURS_H

#include "cores.h"

#if defined(CORE_DSP)
// clang-format off
// Not VQSHRUNB, which GNU as 2.40 assembles as its rounding twin.
#define STORE_BYTES(shift) \
  "vshr.s32 q0, q0, #" shift "; vqmovunb.s32 q0, q0; vqmovnb.u16 q0, q0; vstrb.32 q0, [r2], #4\n"

ASSEMBLY_FUNCTION uint32_t short_fours(IN_REGISTER const int32_t *sums, IN_REGISTER const uint16_t *multipliers,
                                       IN_REGISTER uint8_t *y, IN_REGISTER uint32_t count, IN_REGISTER int32_t offset) {
  __asm__(
      "ldr r12, [sp]; subs r3, #4\n"
#if defined(CORE_HELIUM)
      "vmov.i32 q2, #1\n"
      "1: vldrw.u32 q0, [r0], #16; vldrh.u32 q1, [r1], #8; vmul.i32 q0, q0, q1\n"
      "vshr.u32 q1, q0, #16; vand q1, q1, q2; vadd.i32 q0, q0, r12; vadd.i32 q0, q0, q1\n"
      STORE_BYTES("16") "subs r3, #4; bcs 1b\n"
      "adds r0, r3, #4; bx lr\n"
#else
      // The shift moves the bit that breaks a tie into the carry.
      "push {r4-r7, lr}\n"
      "1: ldm r0!, {r4-r7}\n"
      ".irp sum, r4, r5, r6, r7\n"
      "  ldrh lr, [r1], #2; mul \\sum, \\sum, lr; lsls lr, \\sum, #16; adc \\sum, \\sum, r12\n"
      "  usat \\sum, #8, \\sum, asr #16; strb \\sum, [r2], #1\n"
      ".endr\n"
      "subs r3, #4; bcs 1b\n"
      "adds r0, r3, #4; pop {r4-r7, pc}\n"
#endif
  );
}

// With 14 bits of fraction, of which a value under 32 is in doubt.
ASSEMBLY_FUNCTION uint32_t long_fours(IN_REGISTER const int32_t *sums, IN_REGISTER const int32_t *multipliers,
                                      IN_REGISTER uint8_t *y, IN_REGISTER uint32_t count, IN_REGISTER int32_t offset) {
  __asm__(
      "ldr r12, [sp]; subs r3, #4\n"
#if defined(CORE_HELIUM)
      "push {r4, lr}; vmov.i32 q2, #31; mov r4, #0x800000\n"
      "1: vldrw.u32 q0, [r0], #16; vldrw.u32 q1, [r1], #16; vand q3, q1, q2; vshl.u32 q0, q0, q3\n"
      "vmulh.s32 q0, q0, q1; vadd.i32 q0, q0, r12\n"
      "vshl.i32 q1, q0, #18; vminv.u32 r4, q1; cmp r4, #0x800000; bcc 2f\n"
      STORE_BYTES("14") "subs r3, #4; bcs 1b\n"
      "2: adds r0, r3, #4; pop {r4, pc}\n"
#else
      "push {r4-r11, lr}\n"
      "1: ldm r0!, {r4-r7}; ldm r1!, {r8-r11}\n"
      "and lr, r8, #31; lsls r4, r4, lr; smmla r4, r4, r8, r12\n"
      "and lr, r9, #31; lsls r5, r5, lr; smmla r5, r5, r9, r12\n"
      "and lr, r10, #31; lsls r6, r6, lr; smmla r6, r6, r10, r12\n"
      "and lr, r11, #31; lsls r7, r7, lr; smmla r7, r7, r11, r12\n"
      "movw lr, #0x3fe0; tst r4, lr; ittt ne; tstne r5, lr; tstne r6, lr; tstne r7, lr; beq 2f\n"
      ".irp sum, r4, r5, r6, r7; usat \\sum, #8, \\sum, asr #14; strb \\sum, [r2], #1; .endr\n"
      "subs r3, #4; bcs 1b\n"
      "2: adds r0, r3, #4; pop {r4-r11, pc}\n"
#endif
  );
}
// clang-format on
#endif

#endif
