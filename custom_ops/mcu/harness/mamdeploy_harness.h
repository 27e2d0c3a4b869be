/* Lets `mamdeploy run|validate|benchmark FOLDER --port DEVICE` call this model on your board.
 *
 * Build mamdeploy_harness.c into a firmware, with src/ on the include path, and hand it the serial port:
 *
 *     static const struct mamdeploy_port port = {uart_read, uart_write, timer_read, 1000000};
 *     mamdeploy_serve(&port);
 *
 * The model's PREFIX_INTEGER_ONLY macro leaves out the entry that needs floating point, and its larger buffers.
 */
#ifndef MAMDEPLOY_HARNESS_H
#define MAMDEPLOY_HARNESS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct mamdeploy_port {
  /* The next byte. It may wait for one, or return a negative number to be asked again. */
  int (*read)(void);
  /* Sends a byte unchanged: no newline translation. */
  void (*write)(uint8_t byte);
  /* A counter that rises through all 32 bits and wraps, such as micros() or DWT->CYCCNT. */
  uint32_t (*timer)(void);
  /* 0 if unknown. */
  uint32_t ticks_per_second;
};

/* Answers requests, and never returns. */
void mamdeploy_serve(const struct mamdeploy_port* port);

#ifdef __cplusplus
}
#endif

#endif
