// A max pool on signs, which is an OR.
#include "binary_walk.h"
#include "bit_stream.h"

struct sign_max_pool {
  struct binary_pool pool;
  uint32_t channels;
};

struct sign_pool_job {
  const struct sign_max_pool* p;
  const uint32_t* x;
  uint32_t *y, *pixel;
};

static void sign_pool_begin(const void* data, const struct binary_place* place) {
  const struct sign_pool_job* job = (const struct sign_pool_job*)data;
  (void)place;
  MAMDEPLOY_ROLLED
  for (uint32_t done = 0; done < job->p->channels; done += 32) job->pixel[done / 32] = 0;
}

static void sign_pool_visit(const void* data, const struct binary_place* place) {
  const struct sign_pool_job* job = (const struct sign_pool_job*)data;
  const struct binary_pool* pool = &job->p->pool;
  const uint32_t channels = job->p->channels;
  const uint32_t pixel = (place->image * pool->rows.size + place->row) * pool->columns.size + place->column;
  MAMDEPLOY_ROLLED
  for (uint32_t done = 0; done < channels; done += 32) {
    job->pixel[done / 32] |= read_bits(job->x, pixel * channels + done, at_most_a_word(channels - done));
  }
}

static void sign_pool_finish(const void* data, const struct binary_place* place) {
  const struct sign_pool_job* job = (const struct sign_pool_job*)data;
  const uint32_t channels = job->p->channels;
  MAMDEPLOY_ROLLED
  for (uint32_t done = 0; done < channels; done += 32) {
    append_bits(job->y, place->output * channels + done, job->pixel[done / 32], at_most_a_word(channels - done));
  }
}

static void sign_max_pool(const struct sign_max_pool* p, const uint32_t* x, uint32_t* y, void* scratch) {
  const struct sign_pool_job job = {p, x, y, (uint32_t*)scratch};
  binary_walk(&p->pool, &job, sign_pool_begin, sign_pool_visit, sign_pool_finish);
}
