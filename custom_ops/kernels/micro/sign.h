#pragma once

#include "simd/vector.h"

namespace mamdeploy {
namespace {

// By comparison rather than from the sign bit, so that -0 counts as zero and NaN gives -1.
inline void sign(const float* x, size_t count, bool zero_is_positive, float* y) {
  const Ints zero_mask = Ints{} - int32_t{zero_is_positive};
  for_each_vector(x, count, 0.0f, [&](Floats values, size_t offset) {
    const Ints positive = (values > 0.0f) | ((values == 0.0f) & zero_mask);
    store_first(y + offset, count - offset, (Floats)((Ints)splat(-1.0f) ^ (positive & INT32_MIN)));
  });
}

}  // namespace
}  // namespace mamdeploy
