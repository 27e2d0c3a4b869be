// Which of the dense kernels' fast paths this build can use. Each has a portable twin that gives the same bits.
#ifndef MAMDEPLOY_CORES_H
#define MAMDEPLOY_CORES_H

#include <stdint.h>

#include "inlining.h"

#if defined(__GNUC__) && defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
// The hottest loops need every register, and LDM, which compilers do not use for them. So they are whole functions
// in assembly, which build alike with any options and keep to the calling convention.
#define ASSEMBLY_FUNCTION __attribute__((naked, noinline)) static
#define IN_REGISTER __attribute__((unused))
#if __ARM_ARCH_ISA_THUMB == 1
#define CORE_THUMB1
#endif
#if defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_UNALIGNED)
#define CORE_DSP
#endif
#if defined(__ARM_FP) && (__ARM_FP & 4)
#define CORE_FPU
#endif
#if defined(__ARM_FEATURE_MVE)
#define CORE_HELIUM
#endif
#endif

// At any alignment. Compilers make one instruction of each where the core allows it.
static inline uint32_t word_at(const uint8_t* bytes) {
  return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static inline void put_word(uint8_t* bytes, uint32_t word) {
  bytes[0] = (uint8_t)word;
  bytes[1] = (uint8_t)(word >> 8);
  bytes[2] = (uint8_t)(word >> 16);
  bytes[3] = (uint8_t)(word >> 24);
}

#endif
