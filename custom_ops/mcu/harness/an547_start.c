/* Start-up code for QEMU's MPS3-AN547, whose loader sets up the variables. */
#include <stdint.h>

#define CPACR (*(volatile uint32_t*)0xE000ED88)
#define COUNTER_CONTROL (*(volatile uint32_t*)0x58100000)

/* The program defines both. */
int main(void);
void on_exception(void);

void reset(void) {
  /* Switch on the FPU and Helium, and start the system counter. */
  CPACR = 0xF << 20;
  __asm__ volatile("dsb\n isb" ::: "memory");
  COUNTER_CONTROL = 1;
  main();
}

#define FOUR(handler) handler, handler, handler, handler

/* The stack's top, reset, and every exception up to the first timer's interrupt. */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20040000,
                                                                                   reset,
                                                                                   on_exception,
                                                                                   on_exception,
                                                                                   FOUR(on_exception),
                                                                                   FOUR(on_exception),
                                                                                   FOUR(on_exception),
                                                                                   FOUR(on_exception)};
