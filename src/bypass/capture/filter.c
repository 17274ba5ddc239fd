/* The machine of McCanne and Jacobson's "The BSD Packet Filter". Jumps go only forwards. */
#include "bypass/capture/filter.h"

struct machine {
    const uint8_t *data;
    uint32_t size;
    uint32_t whole_size;
    uint32_t a;
    uint32_t x;
    uint32_t memory[BPF_MEMWORDS];
};

static bool load_bytes(const struct machine *machine, uint64_t offset, unsigned count, uint32_t *to)
{
    if (offset + count > machine->size)
        return false;
    *to = 0;
    for (unsigned i = 0; i < count; i++)
        *to = *to << 8 | machine->data[offset + i];
    return true;
}

static bool load(const struct machine *machine, struct sock_filter step, uint32_t *to)
{
    const unsigned width = BPF_SIZE(step.code) == BPF_W ? 4 : BPF_SIZE(step.code) == BPF_H ? 2 : 1;

    switch (BPF_MODE(step.code)) {
    case BPF_IMM:
        *to = step.k;
        return true;
    case BPF_LEN:
        *to = machine->whole_size;
        return true;
    case BPF_MEM:
        *to = machine->memory[step.k % BPF_MEMWORDS];
        return true;
    case BPF_ABS:
        return load_bytes(machine, step.k, width, to);
    case BPF_IND:
        return load_bytes(machine, (uint64_t)machine->x + step.k, width, to);
    case BPF_MSH: /* the size of an IPv4 header */
        if (!load_bytes(machine, step.k, 1, to))
            return false;
        *to = (*to & 0xf) * 4;
        return true;
    default:
        return false;
    }
}

static bool compute(uint32_t *a, unsigned operation, uint32_t operand)
{
    /* clang-format off */
    switch (operation) {
    case BPF_ADD: *a += operand; return true;
    case BPF_SUB: *a -= operand; return true;
    case BPF_MUL: *a *= operand; return true;
    case BPF_DIV: *a = operand ? *a / operand : 0; return operand != 0;
    case BPF_MOD: *a = operand ? *a % operand : 0; return operand != 0;
    case BPF_AND: *a &= operand; return true;
    case BPF_OR:  *a |= operand; return true;
    case BPF_XOR: *a ^= operand; return true;
    case BPF_LSH: *a = operand < 32 ? *a << operand : 0; return true;
    case BPF_RSH: *a = operand < 32 ? *a >> operand : 0; return true;
    case BPF_NEG: *a = -*a; return true;
    default: return false;
    }
    /* clang-format on */
}

static uint32_t steps_to_skip(struct sock_filter step, uint32_t a, uint32_t operand)
{
    /* clang-format off */
    switch (BPF_OP(step.code)) {
    case BPF_JA:   return step.k;
    case BPF_JEQ:  return a == operand ? step.jt : step.jf;
    case BPF_JGT:  return a > operand ? step.jt : step.jf;
    case BPF_JGE:  return a >= operand ? step.jt : step.jf;
    case BPF_JSET: return a & operand ? step.jt : step.jf;
    default: return FILTER_MAX_STEPS;
    }
    /* clang-format on */
}

bool filter_takes(const struct filter *filter, const uint8_t *data, uint32_t size,
                  uint32_t whole_size)
{
    struct machine machine = {data, size, whole_size};
    bool going = true;

    for (size_t at = 0; going && at < filter->count; at++) {
        const struct sock_filter step = filter->steps[at];
        const uint32_t operand = BPF_SRC(step.code) == BPF_X ? machine.x : step.k;

        switch (BPF_CLASS(step.code)) {
        case BPF_LD:
            going = load(&machine, step, &machine.a);
            break;
        case BPF_LDX:
            going = load(&machine, step, &machine.x);
            break;
        case BPF_ST:
            machine.memory[step.k % BPF_MEMWORDS] = machine.a;
            break;
        case BPF_STX:
            machine.memory[step.k % BPF_MEMWORDS] = machine.x;
            break;
        case BPF_ALU:
            going = compute(&machine.a, BPF_OP(step.code), operand);
            break;
        case BPF_JMP:
            at += steps_to_skip(step, machine.a, operand);
            break;
        case BPF_RET:
            return (BPF_RVAL(step.code) == BPF_A ? machine.a : step.k) != 0;
        default:
            if (BPF_MISCOP(step.code) == BPF_TAX)
                machine.x = machine.a;
            else
                machine.a = machine.x;
        }
    }
    return false;
}
