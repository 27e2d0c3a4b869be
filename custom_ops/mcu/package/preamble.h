/* Keeps the compiler from fusing a * b + c, which would change results, and from turning loops into calls of libc. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("no-fast-math", "fp-contract=off", "no-tree-loop-distribute-patterns")
#else
#pragma STDC FP_CONTRACT OFF
#endif

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#if INT_MAX < 2147483647
#error "this model needs an int of 32 bits; 8-bit and 16-bit processors such as the AVR are not supported"
#endif
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "this model needs a little-endian processor"
#endif
#if defined(__clang__) && (defined(__FAST_MATH__) || __FINITE_MATH_ONLY__)
#error "-ffast-math would change this model's results; compile this file with -fno-fast-math"
#endif

#if defined(__clang__) && __clang_major__ >= 10
#define MAMDEPLOY_BEGIN_CODE _Pragma("clang attribute push(__attribute__((no_builtin)), apply_to = function)")
#define MAMDEPLOY_END_CODE _Pragma("clang attribute pop")
#else
#define MAMDEPLOY_BEGIN_CODE
#define MAMDEPLOY_END_CODE
#endif

#if defined(__GNUC__) || defined(__clang__)
/* Kernels share headers, and need not use all of one. */
#pragma GCC diagnostic ignored "-Wunused-function"
#define MAMDEPLOY_INFINITY __builtin_inff()
#define MAMDEPLOY_NAN __builtin_nanf("")
#else
#define MAMDEPLOY_INFINITY ((float)(1e300 * 1e300))
#define MAMDEPLOY_NAN (MAMDEPLOY_INFINITY * 0.0f)
#endif

#define MAMDEPLOY_AT(type, offset) ((type*)(void*)((unsigned char*)arena + (offset)))
