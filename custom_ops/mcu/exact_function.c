// Round (half to even), floor, abs and sign, on the bits.
#include "float_bits.h"

enum { EXACT_ROUND, EXACT_FLOOR, EXACT_ABS, EXACT_SIGN };

struct exact_function {
  uint32_t size, kind;
};

static float whole_number(float x, uint32_t kind) {
  const uint32_t bits = to_bits(x), size = magnitude_bits(x), sign = bits ^ size, one = to_bits(1.0f);
  if (size >= to_bits(0x1p23f)) return x;
  if (size < one) return from_bits((kind == EXACT_FLOOR ? below_zero(x) : size > to_bits(0.5f)) ? sign | one : sign);
  // A carry out of the mantissa raises the exponent, as it should. For 1.x the unit is the exponent's odd last bit.
  const uint32_t unit = 0x800000u >> ((size - one) >> 23);
  const uint32_t added = kind == EXACT_FLOOR ? (sign ? unit - 1 : 0) : unit / 2 - !(bits & unit);
  return from_bits((bits + added) & ~(unit - 1));
}

static void exact_function(const struct exact_function* p, const float* x, float* y, void* scratch) {
  const uint32_t kind = p->kind;
  (void)scratch;
  for (const float* end = x + p->size; x != end; ++x) {
    if (kind == EXACT_ABS) {
      *y++ = from_bits(magnitude_bits(*x));
    } else if (kind == EXACT_SIGN) {
      *y++ = not_a_number(*x) ? *x : below_zero(*x) ? -1.0f : magnitude_bits(*x) ? 1.0f : 0.0f;
    } else {
      *y++ = whole_number(*x, kind);
    }
  }
}
