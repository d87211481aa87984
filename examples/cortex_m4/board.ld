/* Arm's MPS2 board with the AN386 image: a Cortex-M4 with a single-precision unit. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
SECTIONS {
    .text : { LONG(ORIGIN(RAM) + LENGTH(RAM)) KEEP(*(.reset)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    /* The emulator loads these in place, and its memory starts as zeros. */
    .data : { *(.data*) } > RAM
    .bss : { *(.bss*) *(COMMON) } > RAM
}
