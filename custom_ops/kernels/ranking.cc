#include "kernels/ranking.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace mamdeploy {
namespace {

uint32_t bucket_of(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return (bits & 0x7fffffff) >> kUnrankedBits;
}

}  // namespace

// A counting sort on the exponent and the first bits of the mantissa.
Ranking rank(const Entry* entries, size_t count, float smallest, float largest, Entry* to) {
  const size_t padded = round_up(count, kGroup);
  to[padded] = {0.0f, 0};
  if (count == 0) return {to, 0, 0.0f};

  const uint32_t first = bucket_of(largest), last = bucket_of(smallest);
  uint32_t next[1 << (31 - kUnrankedBits)];
  std::fill(next + last, next + first + 1, 0);
  for (size_t i = 0; i < count; ++i) ++next[bucket_of(entries[i].value)];
  uint32_t position = 0;
  for (uint32_t bucket = first + 1; bucket-- > last;) position += std::exchange(next[bucket], position);
  for (size_t i = 0; i < count; ++i) to[next[bucket_of(entries[i].value)]++] = entries[i];

  // A product may compete twice, so repeating an entry completes the last group.
  std::fill(to + count, to + padded, to[count - 1]);
  return {to, padded, largest};
}

}  // namespace mamdeploy
