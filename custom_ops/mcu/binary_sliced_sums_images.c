#include "binary_sliced_sums.h"

SIGN_KERNEL(binary_sliced_sums, images, p->geometry.window.pad_value)
