/*
 * The context switch for the System V x86-64 ABI. A suspended stack holds, from its pointer up:
 * MXCSR (4 bytes), the x87 control word (4), r15, r14, r13, r12, rbx, rbp, the return address.
 */
    .text

    .macro function name
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 4
\name:
    .cfi_startproc
    .endm

    .macro end name
    .cfi_endproc
    .size \name, . - \name
    .endm

/* int context_jump(void **from, void *to, int result). The stacks have one layout, so one CFI serves. */
function context_jump
    .irp register, rbp, rbx, r12, r13, r14, r15
    push %\register
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset \register, 0
    .endr
    sub $8, %rsp
    .cfi_adjust_cfa_offset 8
    stmxcsr (%rsp)
    fnstcw 4(%rsp)
    mov 56(%rsp), %r8
    mov (%rsp), %eax
    movzwl 4(%rsp), %ecx
    mov %rsp, (%rdi)
    mov %rsi, %rsp

    /* Loading the modes is slow and they rarely differ. MXCSR's low six bits are only status. */
    xor (%rsp), %eax
    xor 4(%rsp), %cx
    and $~0x3f, %eax
    or %ecx, %eax
    jnz 3f
    .cfi_remember_state
1:  add $8, %rsp
    .cfi_adjust_cfa_offset -8
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop %\register
    .cfi_adjust_cfa_offset -8
    .cfi_restore \register
    .endr
    mov %edx, %eax

    /* `ret` is predicted to go where this call came from. Elsewhere, a jump has a chance. */
    cmp (%rsp), %r8
    jne 2f
    ret
2:  pop %rcx
    .cfi_adjust_cfa_offset -8
    .cfi_register rip, rcx
    jmp *%rcx

    .cfi_restore_state
3:  ldmxcsr (%rsp)
    fldcw 4(%rsp)
    jmp 1b
end context_jump

/* void *context_frame(void *stack_top, void (*entry)(void *), void *argument) */
function context_frame
    and $-16, %rdi
    lea -64(%rdi), %rax
    movl $0x1f80, (%rax)        /* the modes that a process starts with */
    movl $0x037f, 4(%rax)
    mov %rdx, 32(%rax)          /* r12 */
    mov %rsi, 40(%rax)          /* rbx */
    movq $0, 48(%rax)           /* rbp: ends the chain of frame pointers */
    lea .Lstart(%rip), %rcx
    mov %rcx, 56(%rax)
    ret
end context_frame

function context_start
    .cfi_undefined rip          /* ends a backtrace */
    nop                         /* unwinders look one byte before a return address */
.Lstart:
    mov %r12, %rdi
    call *%rbx
    ud2
end context_start

    .section .note.GNU-stack, "", @progbits
