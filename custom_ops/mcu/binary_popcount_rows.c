#include "binary_popcount.h"

SIGN_KERNEL(binary_popcount, rows, 0)
