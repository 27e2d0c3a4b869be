// The bits of quantize_by_division, without floating point.
#include "float_bits.h"

struct quantize_by_integers {
  uint32_t size;
  // Of the step, which is positive and far from subnormal: the 24-bit mantissa, and 2^39 over it.
  uint32_t mantissa, reciprocal;
  // One below the step's exponent field. Anything with a smaller one is under half a step.
  int32_t least_exponent;
  uint8_t zero, flip;
};

// An estimate k of the quotient's whole part is off only near a whole number, so the result is k or k + 1.
// The remainder from k + 1/2 says which. It is small, so its low 32 bits are enough.
static inline int32_t rounded_quotient(uint32_t mantissa, int32_t shift, uint32_t divisor, uint32_t reciprocal) {
  const uint32_t k = (mantissa >> 8) * reciprocal >> 1 >> (31 - shift);
  const int32_t remainder = (int32_t)((mantissa << shift) - (2 * k + 1) * divisor);
  if ((uint32_t)remainder + 1024 <= 2048) {
    // Within half a unit in the last place, the division would have rounded to the tie.
    const int32_t reach = (int32_t)(divisor >> (24 - shift + (mantissa < divisor)));
    if (-reach <= remainder && remainder <= reach) return (int32_t)(k + (k & 1));
  }
  return (int32_t)(k + 1 - ((uint32_t)remainder >> 31));
}

static void quantize_by_integers(const struct quantize_by_integers* p, const float* x, uint8_t* y, void* scratch) {
  (void)scratch;
  for (const float* end = x + p->size; x != end; ++x) {
    const uint32_t bits = to_bits(*x);
    const int32_t shift = (int32_t)(bits << 1 >> 24) - p->least_exponent;
    int32_t level = p->zero;
    if (shift > 10) {
      level = bits <= BITS_OF_INFINITY ? 255 : 0;
    } else if (shift >= 0) {
      const int32_t steps = rounded_quotient((bits << 8 | SIGN_OF_FLOAT) >> 8, shift, p->mantissa, p->reciprocal);
      level += bits >> 31 ? -steps : steps;
      if ((uint32_t)level > 255) level = level < 0 ? 0 : 255;
    }
    *y++ = (uint8_t)(level ^ p->flip);
  }
}
