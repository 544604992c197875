/* One flat image, which starts with boot.S. It ends below the video memory, and what must be zero lies above that. */
OUTPUT_FORMAT(binary)
SECTIONS {
    .image 0x8000 : { *(.boot) *(.text*) *(.rodata*) *(.data*) *(.got*) }
    ASSERT(. <= 0xA0000, "the kernel is too large")
    .bss 0x100000 (NOLOAD) : { *(.bss*) }
    /DISCARD/ : { *(*) }
}
