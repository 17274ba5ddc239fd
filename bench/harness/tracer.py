"""Steps a thread of a child process by ptrace, and notes its atomics and cache lines. x86-64."""

# mypy: disable-error-code=import

from __future__ import annotations

import ctypes
import os
import platform
import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import capstone

SINGLESTEP, GETREGS, DETACH, SEIZE, INTERRUPT = 9, 12, 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000  # __WALL
CACHE_LINE = 64
LONGEST_INSTRUCTION = 15

# struct user_regs_struct, in <sys/user.h>.
REGISTERS = {name: place for place, name in enumerate(
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss "
    "fs_base gs_base ds es fs gs".split())}

# Any other instruction writes its first operand. Capstone's own flags are wrong for many moves.
ONLY_READS = re.compile(r"cmp[sbwdq]*|test|bt|push|call|jmp|i?mul|i?div|prefetch.*|v?ldmxcsr"
                        r"|fi?ld.*|xrstor.*")

# Capstone 4 does not know all of AVX-512, so the child's C library has to do without.
ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW"}

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p]


@dataclass(frozen=True)
class Access:
    terms: list[tuple[int, int]]  # a register's place, and its scale
    offset: int
    size: int
    writes: bool


@dataclass
class Trace:
    atomics: Counter[int] = field(default_factory=Counter)  # by the instruction's address
    written: dict[int, int] = field(default_factory=dict)  # lines, and an instruction that did it
    touched: set[int] = field(default_factory=set)


def _ptrace(request: int, thread: int, data: int = 0) -> None:
    if _libc.ptrace(request, thread, 0, data) < 0:
        raise OSError(ctypes.get_errno(), f"ptrace: {os.strerror(ctypes.get_errno())}")


@contextmanager
def stopped(thread: int) -> Iterator[None]:
    _ptrace(SEIZE, thread)
    _ptrace(INTERRUPT, thread)
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        _ptrace(DETACH, thread)


def _decode(thread: int, address: int) -> tuple[bool, list[Access]]:
    """Whether the instruction is atomic, and its operands in memory. Pushes are left out."""
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.detail = True
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        code = os.pread(memory.fileno(), LONGEST_INSTRUCTION, address)
    if not (instruction := next(decoder.disasm(code, address, 1), None)):
        raise RuntimeError(f"cannot decode {code.hex()}, in {locate(thread, address)}")
    name = instruction.mnemonic.split()[-1]
    accesses = []
    for place, operand in enumerate(instruction.operands):
        if operand.type != capstone.x86.X86_OP_MEM or name in ("lea", "nop"):
            continue
        segment, base, index = (instruction.reg_name(register) if register else "" for register in
                                (operand.mem.segment, operand.mem.base, operand.mem.index))
        terms = ((f"{segment}_base", 1), (base, 1), (index, operand.mem.scale))
        accesses.append(Access(
            [(REGISTERS[register], scale) for register, scale in terms if register in REGISTERS],
            operand.mem.disp + instruction.size * (base == "rip"), operand.size,
            name == "xchg" or (place == 0 and not ONLY_READS.fullmatch(name))))
    return instruction.mnemonic.startswith("lock") or (name == "xchg" and bool(accesses)), accesses


def follow(thread: int, is_done: Callable[[], bool]) -> Trace:
    """Steps a stopped thread, which must not block."""
    if platform.machine() != "x86_64":
        raise RuntimeError("only x86-64 can be traced")
    trace = Trace()
    registers = (ctypes.c_uint64 * len(REGISTERS))()
    decoded: dict[int, tuple[bool, list[Access]]] = {}
    while not is_done():
        _ptrace(GETREGS, thread, ctypes.addressof(registers))
        at = registers[REGISTERS["rip"]]
        if at not in decoded:
            decoded[at] = _decode(thread, at)
        is_atomic, accesses = decoded[at]
        if is_atomic:
            trace.atomics[at] += 1
        for access in accesses:
            start = sum(registers[place] * scale for place, scale in access.terms) + access.offset
            for byte in (start, start + access.size - 1):
                line = byte % (1 << 64) // CACHE_LINE
                trace.touched.add(line)
                if access.writes:
                    trace.written[line] = at
        _ptrace(SINGLESTEP, thread)
        os.waitpid(thread, WAIT_FOR_THREADS)
    return trace


def shared_lines(first: Trace, second: Trace) -> dict[int, int]:
    """Those that one wrote and the other touched, each with an instruction that wrote it."""
    return {line: at for own, other in ((first, second), (second, first))
            for line, at in own.written.items() if line in other.touched}


def locate(thread: int, address: int) -> str:
    bases: dict[str, int] = {}
    for mapping in Path(f"/proc/{thread}/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in mapping.split()[0].split("-"))
        file = mapping.split(maxsplit=5)[-1]
        bases.setdefault(file, start)
        if start <= address < end and file.startswith("/"):
            place = subprocess.check_output(["addr2line", "-fsp", "-e", file,
                                             hex(address - bases[file])], text=True)
            return f"{place.strip()} ({Path(file).name})"
    return hex(address)
