/* Takes a bare x86 from reset to `start` in guest.c. There are no handlers, so any fault stops the machine. */

#define PAGE_TABLES 0x1000
#define WRITE_REGISTER(number, value) mov $number, %ecx; mov value, %eax; xor %edx, %edx; wrmsr
#define SET_XCR0(bits) xor %ecx, %ecx; mov $bits, %eax; xor %edx, %edx; xsetbv

    .section .boot, "ax"
    .globl _start
    .code16
_start:
    /* The first gigabyte is mapped to itself, in pages of 2 MB. */
    movl $PAGE_TABLES + 0x1003, PAGE_TABLES
    movl $PAGE_TABLES + 0x2003, PAGE_TABLES + 0x1000
    mov $PAGE_TABLES + 0x2000, %di
    mov $0x83, %eax
1:  mov %eax, (%di)
    add $8, %di
    add $2 << 20, %eax
    cmp $1 << 30, %eax
    jb 1b
    mov $PAGE_TABLES, %eax
    mov %eax, %cr3
    mov $0x40620, %eax                 /* long addresses, SSE and XSAVE */
    mov %eax, %cr4
    WRITE_REGISTER(0xC0000080, $0x101) /* long mode and `syscall` */
    mov $0x80000023, %eax              /* paging and protection */
    mov %eax, %cr0
    lgdt descriptors
    ljmp $8, $in_long_mode

    .code64
in_long_mode:
    mov $REQUEST, %rsp
    WRITE_REGISTER(0xC0000082, $arch_prctl)
    SET_XCR0(0xE7)                     /* AVX-512; the tiles fault until they are asked for, as under Linux */
    call start
    ud2

/* Every system call comes here. Only the request for tiles is known. */
arch_prctl:
    cmp $158, %rax
    jne 3f
    cmp $0x1023, %rdi
    jne 3f
    cmp $18, %rsi
    jne 3f
    mov $-28, %rax                     /* ENOSPC, as where a signal stack is too small */
    cmpq $0, grants_tiles(%rip)
    je 2f
    push %rcx
    push %rdx
    SET_XCR0(0x600E7)
    pop %rdx
    pop %rcx
    movq $1, has_permission(%rip)
    xor %eax, %eax
2:  jmp *%rcx
3:  ud2

/* The first entry is never read, so it holds the table's size and place. The second is for 64-bit code. */
descriptors:
    .word 15
    .long descriptors
    .word 0
    .quad 0x00AF9A000000FFFF

    .section .note.GNU-stack, "", @progbits
