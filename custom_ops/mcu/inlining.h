// An inner loop keeps its registers only in a function of its own, and a constant argument costs nothing only once
// the function is inlined. All here are hints: no result depends on them.
#ifndef MAMDEPLOY_INLINING_H
#define MAMDEPLOY_INLINING_H

#if defined(__GNUC__)
#define MAMDEPLOY_INLINED static inline __attribute__((always_inline))
#define MAMDEPLOY_APART static __attribute__((noinline))
#define MAMDEPLOY_LIKELY(condition) __builtin_expect(condition, 1)
#else
#define MAMDEPLOY_INLINED static inline
#define MAMDEPLOY_APART static
#define MAMDEPLOY_LIKELY(condition) (condition)
#endif

// Goes before a loop that is unrolled as far as it should be, or that Helium must not take: it flushes subnormals.
#if defined(__clang__)
#define MAMDEPLOY_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#else
#define MAMDEPLOY_ROLLED
#endif

#endif
