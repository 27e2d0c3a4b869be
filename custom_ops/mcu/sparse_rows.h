// Sparse weights row by row: the length of each row, and the column of each weight.
#ifndef MAMDEPLOY_SPARSE_ROWS_H
#define MAMDEPLOY_SPARSE_ROWS_H

#include <stdint.h>

#include "inlining.h"

struct sparse_rows {
  // Both hold unsigned integers of `index_bytes`: 1, 2 or 4.
  const void *lengths, *columns;
  uint32_t index_bytes;
};

MAMDEPLOY_INLINED uint32_t sparse_index(const void* indices, uint32_t i, uint32_t bytes) {
  if (bytes == 1) return ((const uint8_t*)indices)[i];
  return bytes == 2 ? ((const uint16_t*)indices)[i] : ((const uint32_t*)indices)[i];
}

MAMDEPLOY_INLINED const void* sparse_after(const void* indices, uint32_t count, uint32_t bytes) {
  return (const char*)indices + count * bytes;
}

// Calls an inlined function with `index_bytes` as a constant last argument.
#define SPARSE_BY_WIDTH(rows, function, ...)            \
  ((rows).index_bytes == 1   ? function(__VA_ARGS__, 1) \
   : (rows).index_bytes == 2 ? function(__VA_ARGS__, 2) \
                             : function(__VA_ARGS__, 4))

#endif
