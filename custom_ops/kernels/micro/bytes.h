// The microkernels that multiply bytes.
#pragma once

#include "kernels/micro/dense_int8.h"
#include "kernels/micro/dynamic.h"
#include "kernels/table.h"

namespace mamdeploy {
namespace {

constexpr ByteKernels kByteKernels{quantize_block,
                                   quad_rows,
                                   prepare_inputs,
                                   kInputOffset,
                                   {int8_panel<1>, int8_panel<2>},
                                   {0, kHasByteDot ? 1 : 2, kHasByteDot ? 2 : 1, 3}};

}  // namespace
}  // namespace mamdeploy
