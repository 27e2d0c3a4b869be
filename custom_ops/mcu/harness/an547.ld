/* A program for the MPS3-AN547: code in ITCM, and variables and the stack in the lower half of DTCM. */
SECTIONS {
  . = 0;
  .text : { KEEP(*(.vectors)) *(.text .text.*) }
  .rodata : { *(.rodata .rodata.*) }
  . = 0x20000000;
  .data : { *(.data .data.*) }
  .bss : { *(.bss .bss.*) }
  /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .ARM.extab .ARM.extab.*) }
}
