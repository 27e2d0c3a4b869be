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

// Clang would unroll every loop at -O2, and triple the code for little gain. UNROLLED(1) keeps a loop as it is.
#define MAMDEPLOY_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define UNROLLED(times) MAMDEPLOY_PRAGMA(unroll times)
#elif defined(__GNUC__) && __GNUC__ >= 8
#define UNROLLED(times) MAMDEPLOY_PRAGMA(GCC unroll times)
#else
#define UNROLLED(times)
#endif

// Goes before a loop that is unrolled as far as it should be, or that Helium must not take: it flushes subnormals.
#if defined(__clang__)
#define MAMDEPLOY_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#else
#define MAMDEPLOY_ROLLED
#endif

#endif
