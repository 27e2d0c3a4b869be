// Compiled for an instruction set together with its extension for products of bytes.
#include "kernels/micro/bytes.h"

namespace mamdeploy {

extern const ByteKernels bytes_by_dot = kByteKernels;

}  // namespace mamdeploy
