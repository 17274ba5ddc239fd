/* Where each architecture keeps its registers, and reading memory without faulting. */
#include "inspect/snapshot.h"

#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* The layouts are those of src/fiber/switch_*.S. tools/weft_gdb.py has them too. */
#ifdef __x86_64__
enum { SP = 7, FIRST_SAVED_WORD = 1, RETURN_WORD = 7, SWITCH_WORDS = 8 };

static const uint8_t switch_saves[] = {15, 14, 13, 12, 3, 6};
#else
enum { SP = 31, FIRST_SAVED_WORD = 0, RETURN_WORD = 11, SWITCH_WORDS = 22 };

static const uint8_t switch_saves[] = {19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30};
#endif

enum { SMALLEST_PAGE = 4096 };

static void set(struct snapshot *snapshot, unsigned number, uint64_t value)
{
    snapshot->registers[number] = value;
    snapshot->known |= UINT32_C(1) << number;
}

void snapshot_at(struct snapshot *snapshot, uint64_t sp, uint64_t pc)
{
    *snapshot = (struct snapshot){.pc = pc, .sp = sp};
    set(snapshot, SP, sp);
}

void snapshot_of_switch(struct snapshot *snapshot, const struct context *context)
{
    const uint64_t *words = context->saved;

    /* One byte back is inside the call, where the line and the frame's rules are the right ones. */
    snapshot_at(snapshot, (uintptr_t)(words + SWITCH_WORDS), words[RETURN_WORD] - 1);
    for (unsigned i = 0; i < COUNT_OF(switch_saves); i++)
        set(snapshot, switch_saves[i], words[FIRST_SAVED_WORD + i]);
}

void snapshot_of_ucontext(struct snapshot *snapshot, const ucontext_t *context)
{
#ifdef __x86_64__
    static const uint8_t places[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                     REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                     REG_R12, REG_R13, REG_R14, REG_R15};
    const greg_t *registers = context->uc_mcontext.gregs;

    snapshot_at(snapshot, (uint64_t)registers[REG_RSP], (uint64_t)registers[REG_RIP]);
    for (unsigned i = 0; i < COUNT_OF(places); i++)
        set(snapshot, i, (uint64_t)registers[places[i]]);
#else
    snapshot_at(snapshot, context->uc_mcontext.sp, context->uc_mcontext.pc);
    for (unsigned i = 0; i < SP; i++)
        set(snapshot, i, context->uc_mcontext.regs[i]);
#endif
}

/* A page a part, since the kernel promises nothing of a part that it can read only some of. */
size_t memory_peek(void *to, const void *from, size_t size)
{
    struct iovec parts[SNAPSHOT_MOST_STACK / SMALLEST_PAGE + 1];
    size_t count = 0;

    for (size_t done = 0; done < size; done += parts[count++].iov_len) {
        char *start = (char *)from + done;

        parts[count] = (struct iovec){
            start, MIN(size - done, SMALLEST_PAGE - (uintptr_t)start % SMALLEST_PAGE)};
    }

    const ssize_t copied =
        process_vm_readv(getpid(), &(struct iovec){to, size}, 1, parts, count, 0);

    return (size_t)MAX(copied, 0);
}

void snapshot_copy_stack(struct snapshot *snapshot, char *buffer, size_t size)
{
    snapshot->stack = buffer;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it comes from a register */
    snapshot->size = memory_peek(buffer, (const void *)snapshot->sp, size);
}

void name_copy(char to[NAME_SIZE], const char *name)
{
    to[memory_peek(to, name, NAME_SIZE - 1)] = '\0';
    for (char *at = to; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f || *at == '"')
            *at = '?';
}
