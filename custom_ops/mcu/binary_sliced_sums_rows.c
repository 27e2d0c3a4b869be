#include "binary_sliced_sums.h"

SIGN_KERNEL(binary_sliced_sums, rows, 0)
