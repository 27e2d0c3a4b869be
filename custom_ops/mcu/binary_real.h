// A binary layer on real inputs. Four inputs have 16 sums of either sign each: with those in a table, a neuron takes
// one lookup for four weights. Inputs are float32, or int16 with int32 sums.
#ifndef MAMDEPLOY_BINARY_REAL_H
#define MAMDEPLOY_BINARY_REAL_H

#include <stdint.h>

#include "binary_output.h"

struct binary_real {
  struct binary_pool pool;
  struct binary_window window;
  struct binary_output output;
  // [group][8 neurons][quads]: a word has a nibble for each neuron, and the nibble a bit for each of four inputs.
  const uint32_t* weights;
  // The scratch has tables for `chunk` quads at a time. Without `gathers`, the input is its own patch.
  uint32_t quads, chunk, gathers;
};

// One chunk of `quads` tables.
struct real_chunk {
  const void* tables;
  uint32_t quads, is_first, is_last;
};

// Defines `NAME_tabulate` for inputs of type X and sums of type T.
#define REAL_TABULATE(NAME, X, T)                                                          \
  MAMDEPLOY_APART void NAME##_tabulate(const void* inputs, uint32_t quads, void* tables) { \
    const X* x = (const X*)inputs;                                                         \
    MAMDEPLOY_ROLLED                                                                       \
    for (T* t = (T*)tables; quads; --quads, x += 4, t += 16) {                             \
      const T a = (T)x[0], b = (T)x[1], c = (T)x[2], d = (T)x[3];                          \
      const T p = a + b, m = a - b, q = c + d, r = c - d;                                  \
      t[0] = -(t[15] = p + q), t[12] = -(t[3] = p - q);                                    \
      t[8] = -(t[7] = p + r), t[4] = -(t[11] = p - r);                                     \
      t[2] = -(t[13] = m + q), t[14] = -(t[1] = m - q);                                    \
      t[10] = -(t[5] = m + r), t[6] = -(t[9] = m - r);                                     \
    }                                                                                      \
  }

#define REAL_EACH(STEP) STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7)
#define REAL_LOAD(i) sums[i] = partial[i];
#define REAL_ZERO(i) sums[i] = 0;
#define REAL_ADD(i) sums[i] += table[nibbles >> 4 * i & 15];
#define REAL_STORE(i) partial[i] = sums[i];
#define REAL_POOL(i) \
  if (rank(sums[i]) > best[i]) best[i] = rank(sums[i]);

// Defines `NAME_look_up`, a `real_look_up` for sums of type T, which RANK turns into int32.
#define REAL_LOOK_UP(NAME, T, RANK)                                                                          \
  MAMDEPLOY_APART void NAME##_look_up(const struct real_chunk* chunk, const uint32_t* weights, void* so_far, \
                                      int32_t* best) {                                                       \
    int32_t (*const rank)(T) = RANK;                                                                         \
    const T* table = (const T*)chunk->tables;                                                                \
    const uint32_t* end = weights + chunk->quads;                                                            \
    T sums[8], *partial = (T*)so_far;                                                                        \
    if (chunk->is_first) {                                                                                   \
      REAL_EACH(REAL_ZERO)                                                                                   \
    } else {                                                                                                 \
      REAL_EACH(REAL_LOAD)                                                                                   \
    }                                                                                                        \
    MAMDEPLOY_ROLLED                                                                                         \
    do {                                                                                                     \
      const uint32_t nibbles = *weights++;                                                                   \
      REAL_EACH(REAL_ADD)                                                                                    \
      table += 16;                                                                                           \
    } while (weights != end);                                                                                \
    if (chunk->is_last) {                                                                                    \
      REAL_EACH(REAL_POOL)                                                                                   \
    } else {                                                                                                 \
      REAL_EACH(REAL_STORE)                                                                                  \
    }                                                                                                        \
  }

// Defines `NAME_append`, a `binary_append` for inputs of type X.
#define REAL_APPEND(NAME, X)                                                                                           \
  MAMDEPLOY_INLINED void NAME##_append(void* patch, uint32_t filled, const void* x, uint32_t position, uint32_t count, \
                                       int32_t pad_value) {                                                            \
    X* to = (X*)patch + filled;                                                                                        \
    if (x) {                                                                                                           \
      MAMDEPLOY_ROLLED                                                                                                 \
      for (const X* from = (const X*)x + position; count; --count) *to++ = *from++;                                    \
    } else {                                                                                                           \
      MAMDEPLOY_ROLLED                                                                                                 \
      for (const X pad = pad_value ? (pad_value > 0 ? (X)1 : (X) - 1) : (X)0; count; --count) *to++ = pad;             \
    }                                                                                                                  \
  }

typedef void real_tabulate(const void* inputs, uint32_t quads, void* tables);
// The sums of 8 neurons go on from `so_far` after the first chunk. They go back there, or at last compete in `best`.
typedef void real_look_up(const struct real_chunk* chunk, const uint32_t* weights, void* so_far, int32_t* best);

// After `best`, the scratch has the tables, the partial sums if there are several chunks, and the patch.
MAMDEPLOY_INLINED void real_visit(const struct binary_job* job, const struct binary_place* place, uint32_t x_bytes,
                                  binary_append* append, real_tabulate* tabulate, real_look_up* look_up) {
  const struct binary_real* p = (const struct binary_real*)job->kernel;
  const uint32_t spacing = p->output.spacing, length = p->window.length, quads = p->quads;
  int32_t *tables = job->best + p->output.groups * spacing, *partial = tables + 16 * p->chunk;
  void* patch = partial + (quads > p->chunk ? spacing : 0);
  struct real_chunk chunk;
  chunk.tables = tables;
  for (uint32_t group = 0; group < p->output.groups; ++group) {
    const char* inputs = (const char*)patch;
    if (p->gathers) {
      binary_gather(&p->window, job->x, place, group, p->window.pad_value, patch, append);
      append(patch, length, 0, 0, 4 * quads - length, 0);
    } else {
      inputs = (const char*)job->x + place->image * length * x_bytes;
    }
    for (uint32_t done = 0; done < quads; done += p->chunk) {
      chunk.quads = quads - done < p->chunk ? quads - done : p->chunk;
      chunk.is_first = !done, chunk.is_last = done + chunk.quads == quads;
      const uint32_t has_stub = chunk.is_last && !p->gathers && length % 4;
      tabulate(inputs + 4 * done * x_bytes, chunk.quads - has_stub, tables);
      if (has_stub) {
        append(patch, 0, inputs, length & ~3u, length % 4, 0);
        append(patch, length % 4, 0, 0, 4 - length % 4, 0);
        tabulate(patch, 1, tables + 16 * (chunk.quads - 1));
      }
      const uint32_t* weights = p->weights + group * (spacing / 8) * quads + done;
      int32_t* best = job->best + group * spacing;
      MAMDEPLOY_ROLLED
      for (uint32_t first = 0; first < spacing; first += 8, weights += quads) {
        look_up(&chunk, weights, quads > p->chunk ? partial + first : 0, best + first);
      }
    }
  }
}

#endif
