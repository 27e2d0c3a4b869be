// The loop of column_mam_int8.c over inputs that are never negative, four at a time. Columns are short, so what
// counts is the way into one: a local routine at label 4, which takes 1 weight, then 2, then 4 at a time.
#ifndef MAMDEPLOY_COLUMN_FOURS_H
#define MAMDEPLOY_COLUMN_FOURS_H

#include <stdint.h>

#include "cores.h"

// clang-format off
#if defined(CORE_DSP)
// The input is in r4, the entries at r6 and the slots at r12. One multiply gives both products.
#define COLUMN_PAIR                                                                      \
  "ldr r7, [r6], #4\n and r8, r11, r7, lsr #9\n mul r8, r8, r4\n"                        \
  "ubfx r9, r7, #16, #9\n ubfx r7, r7, #0, #9\n"                                         \
  "ldrh r10, [r12, r7, lsl #1]\n ldrh r3, [r12, r9, lsl #1]\n orr r3, r10, r3, lsl #16\n" \
  "uqsub16 r8, r8, r3\n add r8, r3\n"                                                    \
  "strh r8, [r12, r7, lsl #1]\n lsr r8, r8, #16\n strh r8, [r12, r9, lsl #1]\n"
#define COLUMN_INPUT(i) "ldrb r4, [r2, #" #i "]\n cbz r4, 2f\n ldr r5, [r1, #2 * " #i "]\n bl 4f\n 2:\n"

ASSEMBLY_FUNCTION void column_fours(IN_REGISTER const uint16_t* entries, IN_REGISTER const uint16_t* bounds,
                                    IN_REGISTER const uint8_t* x, IN_REGISTER const uint8_t* end,
                                    IN_REGISTER uint16_t* slots) {
  __asm__ volatile(
      "push {r3-r11, lr}\n ldr r12, [sp, #40]\n mov r11, #0x007f007f\n"
      "1:\n" COLUMN_INPUT(0) COLUMN_INPUT(1) COLUMN_INPUT(2) COLUMN_INPUT(3)
      "adds r2, #4\n adds r1, #8\n ldr r3, [sp]\n cmp r2, r3\n bne 1b\n"
      "pop {r3-r11, pc}\n"
      "4: uxth r6, r5\n rsb r5, r6, r5, lsr #16\n add r6, r0, r6, lsl #1\n"
      "lsrs r5, r5, #1\n bcc 5f\n"
      "ldrh r7, [r6], #2\n lsrs r3, r7, #9\n muls r3, r4, r3\n ubfx r7, r7, #0, #9\n"
      "ldrh r8, [r12, r7, lsl #1]\n cmp r3, r8\n it hi\n strhhi r3, [r12, r7, lsl #1]\n"
      "5: lsrs r5, r5, #1\n bcc 6f\n" COLUMN_PAIR
      "6: cbz r5, 8f\n"
      "7:\n" COLUMN_PAIR COLUMN_PAIR "subs r5, #1\n bne 7b\n"
      "8: bx lr\n");
}
#elif defined(CORE_THUMB1)
// The input is in r4, the entries at r5 and the slots at r0.
#define COLUMN_WEIGHT(i)                                                                              \
  "ldrh r3, [r5, #2 * " #i "]\n lsrs r7, r3, #9\n muls r7, r4, r7\n lsls r3, r3, #23\n lsrs r3, r3, #22\n" \
  "ldrh r2, [r0, r3]\n cmp r7, r2\n bls 9f\n strh r7, [r0, r3]\n 9:\n"
#define COLUMN_INPUT(i)                                       \
  "ldrb r4, [r2, #" #i "]\n cmp r4, #0\n beq 2f\n"             \
  "ldrh r5, [r1, #2 * " #i "]\n ldrh r6, [r1, #2 * " #i " + 2]\n bl 4f\n mov r2, r9\n 2:\n"

ASSEMBLY_FUNCTION void column_fours(IN_REGISTER const uint16_t* entries, IN_REGISTER const uint16_t* bounds,
                                    IN_REGISTER const uint8_t* x, IN_REGISTER const uint8_t* end,
                                    IN_REGISTER uint16_t* slots) {
  __asm__ volatile(
      ".syntax unified\n push {r4-r7, lr}\n mov r4, r8\n mov r5, r9\n push {r4, r5}\n"
      "mov r8, r0\n mov r12, r3\n ldr r0, [sp, #28]\n"
      "1: mov r9, r2\n" COLUMN_INPUT(0) COLUMN_INPUT(1) COLUMN_INPUT(2) COLUMN_INPUT(3)
      "adds r2, #4\n adds r1, #8\n cmp r2, r12\n bne 1b\n"
      "pop {r4, r5}\n mov r8, r4\n mov r9, r5\n pop {r4-r7, pc}\n"
      "4: subs r6, r6, r5\n lsls r5, r5, #1\n add r5, r8\n"
      "lsrs r6, r6, #1\n bcc 5f\n" COLUMN_WEIGHT(0) "adds r5, #2\n"
      "5: lsrs r6, r6, #1\n bcc 6f\n" COLUMN_WEIGHT(0) COLUMN_WEIGHT(1) "adds r5, #4\n cmp r6, #0\n"
      "6: beq 8f\n"
      "7:\n" COLUMN_WEIGHT(0) COLUMN_WEIGHT(1) COLUMN_WEIGHT(2) COLUMN_WEIGHT(3) "adds r5, #8\n subs r6, #1\n bne 7b\n"
      "8: bx lr\n");
}
#endif
// clang-format on

#endif
