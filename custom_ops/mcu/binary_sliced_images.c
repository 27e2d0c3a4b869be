#include "binary_sliced.h"

SIGN_KERNEL(binary_sliced, images, p->geometry.window.pad_value)
