#ifndef MAMDEPLOY_ALIASED_WORD_H
#define MAMDEPLOY_ALIASED_WORD_H

#include <stdint.h>

// Four bytes of a tensor of any type.
#if defined(__GNUC__) || defined(__clang__)
typedef uint32_t __attribute__((may_alias)) aliased_word;
#else
typedef uint32_t aliased_word;
#endif

#endif
