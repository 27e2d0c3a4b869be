// Integers to signs.
#include "sign_pack.h"

#if defined(__ARM_FEATURE_SIMD32)
#include <arm_acle.h>

MAMDEPLOY_INLINED uint32_t sign_shuffle(uint32_t bits, uint32_t mask, uint32_t shift) {
  const uint32_t swapped = (bits ^ bits >> shift) & mask;
  return bits ^ swapped ^ swapped << shift;
}

// Two int16 at a time, into the halves of a word, which four swaps then interleave.
static void sign_pairs(const aliased_word* x, uint32_t words, uint32_t last_negative, aliased_word* y) {
  const int32_t lasts = (int32_t)((last_negative & 0xffff) * 0x10001);
  MAMDEPLOY_ROLLED
  for (; words; --words) {
    uint32_t bits = 0;
    MAMDEPLOY_ROLLED
    for (const aliased_word* end = x + 16; x != end; x += 4) {
#define SIGN_PAIR(i) ((uint32_t)__qsub16(lasts, (int32_t)x[i]) & 0x80008000u)
      bits = bits >> 4 | SIGN_PAIR(0) >> 3 | SIGN_PAIR(1) >> 2 | SIGN_PAIR(2) >> 1 | SIGN_PAIR(3);
    }
    bits = sign_shuffle(sign_shuffle(bits, 0x0000ff00, 8), 0x00f000f0, 4);
    *y++ = sign_shuffle(sign_shuffle(bits, 0x0c0c0c0c, 2), 0x22222222, 1);
  }
}
#endif

struct sign_integer {
  uint32_t count, x_bytes, is_unsigned;
  // The greatest value that is -1, from one below the type's range. Null where int64 does not hold that.
  const int64_t* last_negative;
};

static void sign_integer(const struct sign_integer* p, const void* x, aliased_word* y, void* scratch) {
  const int64_t last = p->last_negative ? *p->last_negative : 0;
  (void)scratch;
#define SIGN_NARROW(value) (((uint32_t)last - (uint32_t)(value)) >> 31)
#define SIGN_WIDE(value) ((value) > last || !p->last_negative)
  if (p->is_unsigned) {
    SIGN_PACK(uint8_t, x, p->count, y, SIGN_NARROW)
  } else if (p->x_bytes == 1) {
    SIGN_PACK(int8_t, x, p->count, y, SIGN_NARROW)
  } else if (p->x_bytes == 2) {
    uint32_t done = 0;
#if defined(__ARM_FEATURE_SIMD32)
    if (last >= INT16_MIN) done = p->count & ~31u;
    sign_pairs((const aliased_word*)x, done / 32, (uint32_t)last, y);
    y += done / 32;
#endif
    SIGN_PACK(int16_t, (const int16_t*)x + done, p->count - done, y, SIGN_NARROW)
  } else if (p->x_bytes == 4) {
    SIGN_PACK(int32_t, x, p->count, y, SIGN_WIDE)
  } else {
    SIGN_PACK(int64_t, x, p->count, y, SIGN_WIDE)
  }
}
