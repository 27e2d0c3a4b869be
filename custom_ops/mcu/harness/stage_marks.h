/* Marks the end of a stage for an emulator. They cost a known number of instructions and bytes, and no stack. */

/* An exception, which Unicorn hands to Python. */
#ifdef __riscv
#define MAMDEPLOY_TRAP(index) __asm__ volatile("ecall" ::: "memory")
#else
#define MAMDEPLOY_TRAP(index) __asm__ volatile("svc 0" ::: "memory")
#endif

/* Copies the MPS3-AN547's system counter to the stage's word in DTCM, where an547_monitor.c finds it. */
#define MAMDEPLOY_STAMP(index)                                             \
  __asm__ volatile(                                                        \
      "movw ip, #0x1000\n movt ip, #0x5810\n ldr.w ip, [ip]\n"             \
      "movw r3, %0\n movt r3, #0x2004\n str.w ip, [r3]" ::"i"(4 * (index)) \
      : "r3", "ip", "memory")
