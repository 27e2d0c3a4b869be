/* Unicorn's block hook, built for the host: a Python callback for each block would be far slower than the emulation. */
#include <stdint.h>

struct block {
  uint16_t bytes, instructions;
};

struct counter {
  uint64_t instructions, limit;
  /* The image's code, and what is known of the block that starts at each of its halfwords. */
  const uint16_t* code;
  struct block* blocks;
  int (*stop)(void* engine);
  uint32_t address, halfwords, thumb;
};

static uint16_t instructions_in(const uint16_t* code, uint32_t halfwords, uint32_t thumb) {
  uint16_t count = 0;
  for (uint32_t at = 0; at < halfwords; ++count) {
    const int wide = thumb ? code[at] >= 0xE800 : (code[at] & 3) == 3;
    at += wide ? 2 : 1;
  }
  return count;
}

void count_block(void* engine, uint64_t address, uint32_t bytes, struct counter* counter) {
  const uint64_t start = (address - counter->address) / 2;
  if (start + bytes / 2 > counter->halfwords || counter->instructions > counter->limit) {
    counter->stop(engine);
    return;
  }
  struct block* block = &counter->blocks[start];
  if (block->bytes != bytes) {
    block->bytes = (uint16_t)bytes;
    block->instructions = instructions_in(counter->code + start, bytes / 2, counter->thumb);
  }
  counter->instructions += block->instructions;
}
