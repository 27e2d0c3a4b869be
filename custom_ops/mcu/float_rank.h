// float32 values as integers in the same order, and back: -0 is just below 0, and NaN is beyond infinity.
#ifndef MAMDEPLOY_FLOAT_RANK_H
#define MAMDEPLOY_FLOAT_RANK_H

#include <stdint.h>

#include "float_bits.h"
#include "inlining.h"

MAMDEPLOY_INLINED uint32_t flip_negative(uint32_t bits) { return bits ^ (uint32_t)((int32_t)bits >> 31) >> 1; }

MAMDEPLOY_INLINED int32_t ranked(float value) { return (int32_t)flip_negative(to_bits(value)); }

MAMDEPLOY_INLINED float unranked(int32_t rank) { return from_bits(flip_negative((uint32_t)rank)); }

#endif
