/* The harness as a program on the host, which talks through its standard input and output. */
#define _POSIX_C_SOURCE 200809L

/* First, so that the model is compiled without the C library's names around it. */
#include "mamdeploy_harness.c"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { HOST_TICKS_PER_SECOND = 10000000 };

static int host_unflushed;

static int host_read(void) {
  if (host_unflushed) fflush(stdout);
  host_unflushed = 0;
  const int byte = getchar_unlocked();
  if (byte == EOF) _exit(0);
  return byte;
}

static void host_write(uint8_t byte) {
  putchar_unlocked(byte);
  host_unflushed = 1;
}

static uint32_t host_timer(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint32_t)now.tv_sec * HOST_TICKS_PER_SECOND + (uint32_t)(now.tv_nsec / (1000000000 / HOST_TICKS_PER_SECOND));
}

/* Says which stage was running, and dies of the signal. */
static void host_stop(int number) {
  char text[] = "stage 00000\n";
  for (unsigned rest = harness.stages_done, at = sizeof text - 3; at > 5; rest /= 10) text[at--] += rest % 10;
  if (write(STDERR_FILENO, text, sizeof text - 1) < 0) _exit(1);
  signal(number, SIG_DFL);
  raise(number);
}

int main(void) {
  static const struct mamdeploy_port port = {host_read, host_write, host_timer, HOST_TICKS_PER_SECOND};
  static const int fatal[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTERM};
  for (size_t i = 0; i < sizeof fatal / sizeof *fatal; ++i) signal(fatal[i], host_stop);
  mamdeploy_serve(&port);
  return 0;
}
