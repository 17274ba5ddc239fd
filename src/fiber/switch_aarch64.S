/*
 * The context switch for AAPCS64. A suspended stack holds, from its pointer up: x19 to x30, d8 to
 * d15, FPCR and padding, 176 bytes in all.
 */
    .text

    .macro function name
    .globl \name
    .hidden \name
    .type \name, %function
    .p2align 4
\name:
    .cfi_startproc
    .endm

    .macro end name
    .cfi_endproc
    .size \name, . - \name
    .endm

    .macro each_pair operation
    \operation x19, x20, [sp, #0]
    \operation x21, x22, [sp, #16]
    \operation x23, x24, [sp, #32]
    \operation x25, x26, [sp, #48]
    \operation x27, x28, [sp, #64]
    \operation x29, x30, [sp, #80]
    \operation d8, d9, [sp, #96]
    \operation d10, d11, [sp, #112]
    \operation d12, d13, [sp, #128]
    \operation d14, d15, [sp, #144]
    .endm

/* int context_jump(void **from, void *to, int result). The stacks have one layout, so one CFI serves. */
function context_jump
    sub sp, sp, #176
    .cfi_adjust_cfa_offset 176
    each_pair stp
    .cfi_rel_offset x29, 80
    .cfi_rel_offset x30, 88
    mrs x9, fpcr
    str x9, [sp, #160]
    mov x10, sp
    str x10, [x0]
    mov sp, x1

    /* Writing the modes is slow and they rarely differ. */
    ldr x10, [sp, #160]
    cmp x9, x10
    b.eq 1f
    msr fpcr, x10
1:  each_pair ldp
    add sp, sp, #176
    .cfi_adjust_cfa_offset -176
    .cfi_restore x29
    .cfi_restore x30
    mov w0, w2
    ret
end context_jump

/* void *context_frame(void *stack_top, void (*entry)(void *), void *argument) */
function context_frame
    and x0, x0, #-16
    sub x0, x0, #176
    stp x1, x2, [x0, #0]        /* x19, x20 */
    adr x9, .Lstart
    stp xzr, x9, [x0, #80]      /* x29 ends the chain of frame pointers; x30 */
    str xzr, [x0, #160]         /* the modes that a process starts with */
    ret
end context_frame

function context_start
    .cfi_undefined x30          /* ends a backtrace */
    nop                         /* unwinders look just before a return address */
.Lstart:
    mov x0, x20
    blr x19
    brk #0
end context_start

    .section .note.GNU-stack, "", %progbits
