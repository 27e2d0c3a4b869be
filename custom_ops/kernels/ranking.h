// Ordering weights and inputs by magnitude, in linear time.
#pragma once

#include "kernels/arguments.h"
#include "kernels/memory.h"

namespace mamdeploy {

// How many entries a ranking of `count` occupies.
constexpr size_t ranking_size(size_t count) { return round_up(count, kGroup) + 1; }

// Ranks `count` finite, non-zero entries into `to`, which has room for ranking_size(count).
// No magnitude is below `smallest`, and the greatest is `largest`.
Ranking rank(const Entry* entries, size_t count, float smallest, float largest, Entry* to);

}  // namespace mamdeploy
