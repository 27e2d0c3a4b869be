#include "binary_popcount.h"

SIGN_KERNEL(binary_popcount, images, p->geometry.window.pad_value)
