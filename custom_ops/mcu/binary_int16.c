// A binary layer on int16 inputs. Sums are unsigned, so that only the whole sum has to fit int32.
#include "binary_real.h"
#include "cores.h"

struct binary_int16 {
  struct binary_real layer;
};

REAL_APPEND(binary_int16, int16_t)
REAL_TABULATE(binary_int16, int16_t, uint32_t)

#if defined(__ARM_FEATURE_MVE)
#include <arm_mve.h>

MAMDEPLOY_INLINED void binary_int16_look_up(const struct real_chunk* chunk, const uint32_t* weights, void* so_far,
                                            int32_t* best) {
  const int32x4_t shifts = vnegq_s32(vreinterpretq_s32_u32(vidupq_n_u32(0, 4)));
  const uint32x4_t nibble = vdupq_n_u32(15);
  const int32_t* table = (const int32_t*)chunk->tables;
  int32_t *partial = (int32_t*)so_far, *to = chunk->is_last ? best : partial;
  int32x4_t low = vdupq_n_s32(0), high = low;
  if (!chunk->is_first) low = vldrwq_s32(partial), high = vldrwq_s32(partial + 4);
  MAMDEPLOY_ROLLED
  for (uint32_t left = chunk->quads; left; --left, table += 16) {
    const uint32x4_t nibbles = vshlq_u32(vdupq_n_u32(*weights++), shifts);
    low = vaddq_s32(low, vldrwq_gather_shifted_offset_s32(table, vandq_u32(nibbles, nibble)));
    high = vaddq_s32(high, vldrwq_gather_shifted_offset_s32(table, vandq_u32(vshrq_n_u32(nibbles, 16), nibble)));
  }
  if (chunk->is_last) low = vmaxq_s32(low, vldrwq_s32(to)), high = vmaxq_s32(high, vldrwq_s32(to + 4));
  vstrwq_s32(to, low), vstrwq_s32(to + 4, high);
}
#elif defined(CORE_DSP) || defined(CORE_THUMB1)
// Compilers spill the sums, so the lookups are in assembly. It reads the 8 sums at `from` and writes them to `sums`.
// clang-format off
ASSEMBLY_FUNCTION void binary_int16_add(IN_REGISTER const void* tables, IN_REGISTER const uint32_t* weights,
                                        IN_REGISTER const uint32_t* end, IN_REGISTER const int32_t* from,
                                        IN_REGISTER int32_t* sums) {
#if defined(CORE_DSP)
#define REAL_NIBBLE(sum, i) "ubfx r12, r3, #4 * " #i ", #4\n ldr r12, [r0, r12, lsl #2]\n add " #sum ", r12\n"
  __asm__ volatile(
      "push {r4-r11, lr}\n ldm r3, {r4-r11}\n"
      "1: ldr r3, [r1], #4\n"
      REAL_NIBBLE(r4, 0) REAL_NIBBLE(r5, 1) REAL_NIBBLE(r6, 2) REAL_NIBBLE(r7, 3)
      REAL_NIBBLE(r8, 4) REAL_NIBBLE(r9, 5) REAL_NIBBLE(r10, 6) REAL_NIBBLE(r11, 7)
      "adds r0, #64\n cmp r1, r2\n bne 1b\n"
      "ldr r3, [sp, #36]\n stm r3, {r4-r11}\n pop {r4-r11, pc}\n");
#else
#define REAL_NIBBLE(sum, shift) shift "\n ands r2, r4\n ldr r2, [r0, r2]\n add " #sum ", r2\n"
  __asm__ volatile(
      ".syntax unified\n push {r4-r7, lr}\n mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n push {r4-r7}\n"
      "mov lr, r2\n ldm r3!, {r2, r4-r7}\n mov r8, r2\n mov r9, r4\n mov r10, r5\n mov r11, r6\n mov r12, r7\n"
      "ldm r3!, {r5-r7}\n movs r4, #60\n"
      "1: ldm r1!, {r3}\n"
      REAL_NIBBLE(r8, "lsls r2, r3, #2") REAL_NIBBLE(r9, "lsrs r2, r3, #2") REAL_NIBBLE(r10, "lsrs r2, r3, #6")
      REAL_NIBBLE(r11, "lsrs r2, r3, #10") REAL_NIBBLE(r12, "lsrs r2, r3, #14") REAL_NIBBLE(r5, "lsrs r2, r3, #18")
      REAL_NIBBLE(r6, "lsrs r2, r3, #22") REAL_NIBBLE(r7, "lsrs r2, r3, #26")
      "adds r0, #64\n cmp r1, lr\n bne 1b\n"
      "ldr r0, [sp, #36]\n mov r1, r8\n mov r2, r9\n mov r3, r10\n mov r4, r11\n stm r0!, {r1-r4}\n"
      "mov r4, r12\n stm r0!, {r4-r7}\n"
      "pop {r4-r7}\n mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n pop {r4-r7, pc}\n");
#endif
}
// clang-format on

MAMDEPLOY_INLINED void binary_int16_look_up(const struct real_chunk* chunk, const uint32_t* weights, void* so_far,
                                            int32_t* best) {
  static const int32_t zeros[8] = {0};
  int32_t sums[8], *partial = (int32_t*)so_far;
  binary_int16_add(chunk->tables, weights, weights + chunk->quads, chunk->is_first ? zeros : partial,
                   chunk->is_last ? sums : partial);
#define REAL_COMPETE(i) \
  if (sums[i] > best[i]) best[i] = sums[i];
  if (chunk->is_last) {
    REAL_EACH(REAL_COMPETE)
  }
}
#else
MAMDEPLOY_INLINED int32_t binary_int16_rank(uint32_t sum) { return (int32_t)sum; }

REAL_LOOK_UP(binary_int16, uint32_t, binary_int16_rank)
#endif

MAMDEPLOY_APART void binary_int16_visit(const void* job, const struct binary_place* place) {
  real_visit((const struct binary_job*)job, place, 2, binary_int16_append, binary_int16_tabulate, binary_int16_look_up);
}

static void binary_int16(const struct binary_int16* p, const int16_t* x, void* y, void* scratch) {
  const struct binary_job job = {&p->layer, x, &p->layer.output, y, (int32_t*)scratch};
  binary_walk(&p->layer.pool, &job, binary_begin, binary_int16_visit, binary_finish_integers);
}
