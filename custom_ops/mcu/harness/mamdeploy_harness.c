/* The board's side of the protocol. See mamdeploy_harness.h for its use.
 *
 * Frames are delimited as in SLIP (RFC 1055), so the start of one abandons whatever came before. Each holds 'M', a
 * kind, a sequence number that the reply repeats, a body, and the CRC-32 of all that. Words are little-endian.
 *
 *     request                      reply
 *     HELLO                        HELLO: version, 8 bytes of fingerprint, a bit for each entry, ticks_per_second
 *     RUN + entry: the inputs      RESULT: whether it overran, the ticks of each stage, the outputs
 *     a frame that is damaged      AGAIN
 */
#include "mamdeploy_harness.h"

#include <stddef.h>

enum { FRAME_EDGE = 0xC0, FRAME_ESCAPE = 0xDB, FRAME_ESCAPED_EDGE = 0xDC, FRAME_ESCAPED_ESCAPE = 0xDD };
enum { FRAME_MAGIC = 'M', FRAME_VERSION = 1 };
enum { KIND_HELLO = 1, KIND_RUN = 2, KIND_HELLO_REPLY = 0x81, KIND_RESULT = 0x82, KIND_AGAIN = 0x83 };
enum { HARNESS_ENTRIES = 2 };

struct harness_entry {
  void (*call)(uint8_t* const* buffers);
  /* In bytes: the inputs, the outputs, and the arena. */
  const uint32_t* sizes;
  unsigned inputs, outputs, stages;
};

static void harness_trace(unsigned stage);

/* The model's source, `harness_entries`, `harness_fingerprint` and the HARNESS_ sizes. */
#include "mamdeploy_model.h"

/* All state is in one place, and requests go straight into the model's buffers. */
static struct {
  const struct mamdeploy_port* port;
  uint32_t crc;
  int frame_ended;
  uint8_t* buffers[HARNESS_BUFFERS];
  /* The timer at the start, and after each stage. */
  uint32_t times[HARNESS_STAGES + 1];
  volatile unsigned stages_done;
} harness;

static void harness_trace(unsigned stage) {
  harness.times[stage + 1] = harness.port->timer();
  harness.stages_done = stage + 1;
}

static void harness_checksum(uint8_t byte) {
  static const uint32_t nibbles[16] = {0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4,
                                       0x4DB26158, 0x5005713C, 0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C,
                                       0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
  uint32_t crc = harness.crc ^ byte;
  crc = (crc >> 4) ^ nibbles[crc & 15];
  harness.crc = (crc >> 4) ^ nibbles[crc & 15];
}

static int harness_wait(void) {
  int byte;
  while ((byte = harness.port->read()) < 0) continue;
  return byte;
}

/* The frame's next byte, or -1 from its end on. */
static int harness_receive(void) {
  int byte = harness.frame_ended ? FRAME_EDGE : harness_wait();
  const int escaped = byte == FRAME_ESCAPE;
  if (escaped) byte = harness_wait();
  if (byte == FRAME_EDGE) {
    harness.frame_ended = 1;
    return -1;
  }
  if (escaped) byte = byte == FRAME_ESCAPED_EDGE ? FRAME_EDGE : FRAME_ESCAPE;
  harness_checksum((uint8_t)byte);
  return byte;
}

/* Whether the frame goes on with its checksum and nothing else. Reads to its end either way. */
static int harness_intact(void) {
  uint32_t rest = 0;
  while (harness_receive() >= 0) ++rest;
  /* What CRC-32 leaves after any message and its own checksum. */
  return rest == 4 && harness.crc == 0xDEBB20E3;
}

static void harness_send(uint8_t byte) {
  harness_checksum(byte);
  if (byte == FRAME_EDGE || byte == FRAME_ESCAPE) {
    harness.port->write(FRAME_ESCAPE);
    byte = byte == FRAME_EDGE ? FRAME_ESCAPED_EDGE : FRAME_ESCAPED_ESCAPE;
  }
  harness.port->write(byte);
}

static void harness_send_word(uint32_t word) {
  for (int shift = 0; shift < 32; shift += 8) harness_send((uint8_t)(word >> shift));
}

static void harness_begin(uint8_t kind, int sequence) {
  harness.port->write(FRAME_EDGE);
  harness.crc = 0xFFFFFFFF;
  harness_send(FRAME_MAGIC);
  harness_send(kind);
  harness_send((uint8_t)sequence);
}

static void harness_end(void) {
  harness_send_word(~harness.crc);
  harness.port->write(FRAME_EDGE);
}

#ifdef HARNESS_HEAP
/* Under AddressSanitizer, which guards an allocation better than we could. */
#include <stdlib.h>

static uint32_t harness_guarded(uint32_t size) { return size; }

static void harness_place(const struct harness_entry* entry) {
  for (unsigned i = 0; i <= entry->inputs + entry->outputs; ++i) {
    free(harness.buffers[i]);
    harness.buffers[i] = malloc(entry->sizes[i]);
  }
}
#else
static uint32_t harness_guarded(uint32_t size) { return HARNESS_GUARDED(size); }

static void harness_place(const struct harness_entry* entry) {
  static uint64_t memory[HARNESS_BYTES / 8];
  uint8_t* next = (uint8_t*)memory;
  for (unsigned i = 0; i <= entry->inputs + entry->outputs; ++i) {
    harness.buffers[i] = next;
    next += harness_guarded(entry->sizes[i]);
  }
}
#endif

/* The checksum of what the model must leave alone: each buffer's guard, and the inputs. */
static uint32_t harness_protected(const struct harness_entry* entry) {
  harness.crc = 0xFFFFFFFF;
  for (unsigned i = 0; i <= entry->inputs + entry->outputs; ++i) {
    const uint32_t size = entry->sizes[i];
    for (uint32_t at = i < entry->inputs ? 0 : size; at < harness_guarded(size); ++at) {
      harness_checksum(harness.buffers[i][at]);
    }
  }
  return harness.crc;
}

/* A model must not count on what its outputs and arena held before. */
static void harness_fill_with_junk(const struct harness_entry* entry) {
  for (unsigned i = 0; i <= entry->inputs + entry->outputs; ++i) {
    uint8_t* const buffer = harness.buffers[i];
    const uint32_t size = entry->sizes[i], end = harness_guarded(size);
    for (uint32_t at = i < entry->inputs ? size : 0; at < end; ++at) buffer[at] = (uint8_t)(0xA5 + 59 * at);
  }
}

static int harness_receive_inputs(const struct harness_entry* entry) {
  harness_place(entry);
  for (unsigned i = 0; i < entry->inputs; ++i) {
    for (uint32_t at = 0; at < entry->sizes[i]; ++at) harness.buffers[i][at] = (uint8_t)harness_receive();
  }
  return harness_intact();
}

static void harness_run(const struct harness_entry* entry, int sequence) {
  harness_fill_with_junk(entry);
  const uint32_t before = harness_protected(entry);
  harness.stages_done = 0;
  harness.times[0] = harness.port->timer();
  entry->call(harness.buffers);
  const int overran = harness_protected(entry) != before;
  harness_begin(KIND_RESULT, sequence);
  harness_send((uint8_t)overran);
  for (unsigned i = 0; i < entry->stages; ++i) harness_send_word(harness.times[i + 1] - harness.times[i]);
  for (unsigned i = entry->inputs; i < entry->inputs + entry->outputs; ++i) {
    for (uint32_t at = 0; at < entry->sizes[i]; ++at) harness_send(harness.buffers[i][at]);
  }
  harness_end();
}

static void harness_greet(int sequence) {
  harness_begin(KIND_HELLO_REPLY, sequence);
  harness_send(FRAME_VERSION);
  for (size_t i = 0; i < sizeof harness_fingerprint; ++i) harness_send(harness_fingerprint[i]);
  harness_send((uint8_t)((harness_entries[0].call != NULL) | (harness_entries[1].call != NULL) << 1));
  harness_send_word(harness.port->ticks_per_second);
  harness_end();
}

static void harness_answer(void) {
  const int kind = harness_receive(), sequence = harness_receive();
  const int runs = kind >= KIND_RUN && kind < KIND_RUN + HARNESS_ENTRIES && harness_entries[kind - KIND_RUN].call;
  const int intact = runs ? harness_receive_inputs(&harness_entries[kind - KIND_RUN]) : harness_intact();
  if (intact && runs) {
    harness_run(&harness_entries[kind - KIND_RUN], sequence);
  } else if (intact && kind == KIND_HELLO) {
    harness_greet(sequence);
  } else if (!intact) {
    harness_begin(KIND_AGAIN, sequence);
    harness_end();
  }
}

void mamdeploy_serve(const struct mamdeploy_port* port) {
  harness.port = port;
  for (;;) {
    harness.frame_ended = 0;
    harness.crc = 0xFFFFFFFF;
    if (harness_receive() == FRAME_MAGIC) harness_answer();
    while (harness_receive() >= 0) continue;
  }
}
