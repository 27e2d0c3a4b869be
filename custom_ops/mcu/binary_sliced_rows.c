#include "binary_sliced.h"

SIGN_KERNEL(binary_sliced, rows, 0)
