/*
 * Steering without privileges. A classic program returns a position in the group, so sockets are
 * bound in reactor order. For a position past the end, the kernel uses its own hash.
 */
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <sys/socket.h>

#include "kernel/steering.h"

#define NO_POSITION UINT32_MAX

struct program {
    unsigned short count;
    struct sock_filter steps[2 * STEERING_MAX_CPUS + 2];
};

static void emit_jump(struct program *program, __u16 code, __u32 operand, __u8 if_true,
                      __u8 if_false)
{
    program->steps[program->count++] = (struct sock_filter){code, if_true, if_false, operand};
}

static void emit(struct program *program, __u16 code, __u32 operand)
{
    emit_jump(program, code, operand, 0, 0);
}

static void emit_load(struct program *program, int offset)
{
    emit(program, BPF_LD | BPF_W | BPF_ABS, (__u32)offset);
}

static void emit_return_modulo(struct program *program, unsigned count)
{
    emit(program, BPF_ALU | BPF_MOD | BPF_K, count);
    emit(program, BPF_RET | BPF_A, 0);
}

static void by_cpu(struct program *program, const struct reactor_group *group)
{
    emit_load(program, SKF_AD_OFF + SKF_AD_CPU);
    for (unsigned id = 0; id < group->count; id++) {
        emit_jump(program, BPF_JMP | BPF_JEQ | BPF_K, (__u32)group->reactors[id]->cpu, 0, 1);
        emit(program, BPF_RET | BPF_K, id);
    }
    emit(program, BPF_RET | BPF_K, NO_POSITION);
}

/* The same function as the eBPF program's, so a peer keeps its reactor in either mode. */
static void by_source(struct program *program, unsigned count)
{
    enum { V6_STEPS = 1 + 3 * 3 };
    const int v6_source = SKF_NET_OFF + (int)offsetof(struct ipv6hdr, saddr);

    emit_load(program, SKF_AD_OFF + SKF_AD_PROTOCOL);
    emit_jump(program, BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IP, 0, 2);
    emit_load(program, SKF_NET_OFF + (int)offsetof(struct iphdr, saddr));
    emit(program, BPF_JMP | BPF_JA, V6_STEPS);
    emit_load(program, v6_source);
    for (int word = 1; word < 4; word++) {
        emit(program, BPF_MISC | BPF_TAX, 0);
        emit_load(program, v6_source + 4 * word);
        emit(program, BPF_ALU | BPF_XOR | BPF_X, 0);
    }
    emit(program, BPF_ALU | BPF_MUL | BPF_K, STEERING_SOURCE_MULTIPLIER);
    emit(program, BPF_ALU | BPF_RSH | BPF_K, 16);
    emit_return_modulo(program, count);
}

/* By the hash that the packet came with, if it has one. */
static void by_hash(struct program *program, unsigned count)
{
    emit_load(program, SKF_AD_OFF + SKF_AD_RXHASH);
    emit_jump(program, BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1);
    emit(program, BPF_RET | BPF_K, NO_POSITION);
    emit_return_modulo(program, count);
}

int steering_attach_cbpf(enum steering_policy policy, const struct reactor_group *group, int socket)
{
    struct program program = {0};

    if (policy == STEER_QUEUE)
        by_cpu(&program, group);
    else if (policy == STEER_SOURCE)
        by_source(&program, group->count);
    else
        by_hash(&program, group->count);

    const struct sock_fprog filter = {.len = program.count, .filter = program.steps};

    return setsockopt(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &filter, sizeof filter) < 0
               ? -errno
               : 0;
}
