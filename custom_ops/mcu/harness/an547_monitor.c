/* Calls a model that QEMU has loaded apart. Each job brings the model's RAM through semihosting, and takes it back. */
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define COUNTER_LOW REGISTER(0x58101000)
#define COUNTER_HIGH REGISTER(0x58101004)
#define TIMER_COMPARE_LOW REGISTER(0x58000020)
#define TIMER_COMPARE_HIGH REGISTER(0x58000024)
#define TIMER_CONTROL REGISTER(0x5800002C)
#define INTERRUPT_ENABLE REGISTER(0xE000E100)
#define FAULT_STATUS REGISTER(0xE000ED28)
/* Written by MAMDEPLOY_STAMP. */
#define STAMPS ((volatile uint32_t*)0x20040000)

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT = 0x18 };
enum { TIMER_INTERRUPT = 3, APPLICATION_EXIT = 0x20026 };

static struct job {
  uint64_t tick_limit;
  /* r0 to r3, the stack pointer and the entry. */
  uint32_t call[6];
  uint32_t ram, ram_bytes, stages;
} job;

static struct outcome {
  uint64_t ticks[2];
  uint32_t exception, fault_status, address;
} outcome;

static uint32_t input, output;

static uint32_t semihost(uint32_t operation, const void* argument) {
  register uint32_t r0 __asm__("r0") = operation;
  register const void* r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static void quit(void) { semihost(SYS_EXIT, (const void*)APPLICATION_EXIT); }

static uint32_t open_console(uint32_t mode) {
  const uint32_t arguments[] = {(uint32_t)":tt", mode, 3};
  return semihost(SYS_OPEN, arguments);
}

static void transfer(uint32_t operation, uint32_t address, uint32_t bytes) {
  while (bytes) {
    const uint32_t arguments[] = {operation == SYS_READ ? input : output, address, bytes};
    const uint32_t left = semihost(operation, arguments);
    if (left >= bytes) quit();
    address += bytes - left;
    bytes = left;
  }
}

static void report(void) {
  transfer(SYS_WRITE, (uint32_t)&outcome, sizeof outcome);
  transfer(SYS_WRITE, (uint32_t)STAMPS, 4 * job.stages);
  transfer(SYS_WRITE, job.ram, job.ram_bytes);
}

/* The entry runs on the process stack, which leaves ours to the fault handler. One ldrd reads all of the counter. */
__attribute__((naked, noinline)) static void call_timed(const uint32_t* call, uint64_t* ticks, uint32_t stack_limit) {
  __asm__ volatile(
      "push {r4-r10, lr}\n mov r8, r1\n msr psplim, r2\n"
      "ldm r0, {r0-r5}\n msr psp, r4\n movs r4, #2\n msr control, r4\n isb\n"
      "movw r4, #0x1000\n movt r4, #0x5810\n"
      "ldrd r6, r7, [r4]\n blx r5\n ldrd r0, r1, [r4]\n"
      "strd r6, r7, [r8]\n strd r0, r1, [r8, #8]\n"
      "movs r4, #0\n msr control, r4\n isb\n pop {r4-r10, pc}");
}

void on_exception(void) {
  const uint32_t* frame;
  __asm__ volatile("mrs %0, ipsr\n mrs %1, psp" : "=r"(outcome.exception), "=r"(frame));
  outcome.fault_status = FAULT_STATUS;
  outcome.address = frame[6];
  report();
  quit();
}

int main(void) {
  input = open_console(0);
  output = open_console(4);
  INTERRUPT_ENABLE = 1 << TIMER_INTERRUPT;
  for (;;) {
    transfer(SYS_READ, (uint32_t)&job, sizeof job);
    transfer(SYS_READ, job.ram, job.ram_bytes);
    for (uint32_t i = 0; i < job.stages; ++i) STAMPS[i] = 0;
    const uint32_t low = COUNTER_LOW;
    const uint64_t deadline = ((uint64_t)COUNTER_HIGH << 32 | low) + job.tick_limit;
    TIMER_COMPARE_LOW = (uint32_t)deadline;
    TIMER_COMPARE_HIGH = (uint32_t)(deadline >> 32);
    TIMER_CONTROL = 1;
    call_timed(job.call, outcome.ticks, job.ram);
    TIMER_CONTROL = 0;
    report();
  }
}
