/* One entry of a model and what it needs, with no start-up code: the emulators call it directly. */
SECTIONS {
  . = 0x60000000;
  .text : { *(.text .text.*) }
  .rodata : { *(.rodata .rodata.* .srodata .srodata.* .data .data.* .sdata .sdata.*) }
  /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .ARM.extab .ARM.extab.* .eh_frame .eh_frame_hdr) }
}
