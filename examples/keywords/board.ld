/* Arm's MPS2 board with a Cortex-M4, held to the memory of a small part. The link fails if the firmware needs more. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 256000
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 128000
}

ENTRY(reset)

SECTIONS {
  .text : {
    KEEP(*(.vectors))
    *(.text .text.* .rodata .rodata.*)
  } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH

  /* First, so that an overflow is a fault and overwrites nothing. */
  .stack (NOLOAD) : {
    stack_start = .;
    . += 28K;
    stack_end = .;
  } > RAM
  .data : {
    data_start = .;
    *(.data .data.*)
    data_end = .;
  } > RAM AT > FLASH
  data_in_flash = LOADADDR(.data);
  .bss (NOLOAD) : {
    bss_start = .;
    *(.bss .bss.* COMMON)
    bss_end = .;
  } > RAM

  /* Nothing would call them, and rushlight has none. */
  .init_array : { KEEP(*(.init_array*)) } > FLASH
  ASSERT(SIZEOF(.init_array) == 0, "this firmware runs no static constructors")
}
