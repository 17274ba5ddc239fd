"""For gdb: `source weft_gdb.py`, and then `weft-fibers`, on a core file or a stopped process."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gdb  # type: ignore[import]
import gdb.unwinder  # type: ignore[import]

PAGE = 4096
FOREVER = 2**63 - 1
MOST_FRAMES = 64

# What src/fiber/switch_*.S leaves on a stack, word by word, and the stack pointer's name.
SWITCHES = {
    "i386:x86-64": ([None, "r15", "r14", "r13", "r12", "rbx", "rbp", "rip"], "rsp"),
    "aarch64": ([*(f"x{number}" for number in range(19, 30)), "pc", *[None] * 10], "sp"),
}


class FrameId:
    def __init__(self, sp: Any, pc: Any) -> None:
        self.sp, self.pc = sp, pc


class Graft(gdb.unwinder.Unwinder):  # type: ignore[misc]
    """A core's registers cannot be set, so this makes a fiber look like the caller of frame 0."""

    def __init__(self) -> None:
        super().__init__("weft")
        self.saved: int | None = None

    def __call__(self, frame: Any) -> Any:
        if self.saved is None or frame.level() != 0:
            return None
        names, sp_name = SWITCHES[frame.architecture().name()]
        word = gdb.lookup_type("unsigned long")
        words = gdb.Value(self.saved).cast(word.pointer())
        info = frame.create_unwind_info(FrameId(words.cast(word), frame.read_register("pc")))
        for index, name in enumerate(names):
            if name:
                info.add_saved_register(name, words[index])
        info.add_saved_register(sp_name, (words + len(names)).cast(word))
        return info


def members(head: Any, struct: str, link: str) -> Iterator[Any]:
    kind = gdb.lookup_type(f"struct {struct}")
    node = head["next"]
    while node != head.address:
        yield gdb.Value(int(node) - kind[link].bitpos // 8).cast(kind.pointer()).dereference()
        node = node["next"]


def text(pointer: Any) -> str:
    return "".join(c if c.isprintable() and c != '"' else "?"
                   for c in pointer.string(errors="replace")[:63])


def group_name(queue: Any) -> str:
    group = queue["group"]
    return "default" if not group else text(group["name"]) if group["name"] else "unnamed"


def describe(name: str | None, place: Any) -> str:
    line = f"{place.symtab.filename.rsplit('/', 1)[-1]}:{place.line}" if place.symtab else "?"
    return f"{name or '?'} ({line})"


def spawned(fiber: Any) -> str:
    if not fiber["spawned_at"]:
        return "by the reactor"
    pc = int(fiber["spawned_at"]) - 1
    block = gdb.current_progspace().block_for_pc(pc)
    place = gdb.find_pc_line(pc)
    while block and (not block.function or block.function.name == "weft_spawn_with"):
        # The symbol of an inlined call has the line that made the call.
        place, block = block.function or place, block.superblock
    return "at " + describe(block.function.name if block else hex(pc), place)


def stack_peak(fiber: Any) -> int:
    """A core has zeros for the pages that were never touched."""
    size, bottom = int(fiber["pool"]["size"]), int(fiber["stack"])
    memory = bytes(gdb.selected_inferior().read_memory(bottom, size))
    return -(-len(memory.lstrip(b"\0")) // PAGE) * PAGE


def state(fiber: Any, now: int) -> str:
    since = f"since {(now - int(fiber['since'])) / 1e9:.3f} s ago"
    deadline = int(fiber["timeout"]["deadline"])
    if fiber["scheduler"]["running"] == fiber.address:
        words = "running"
    elif str(fiber["state"]) == "FIBER_ENDED":
        words = "ended, and not yet joined"
    elif str(fiber["state"]) == "FIBER_PARKED":
        words = f"waits for {text(fiber['waits_for'])}, {since}"
    else:
        words = f"runnable, {since}"
    if deadline != FOREVER:
        words += f", deadline in {(deadline - now) / 1e9:.3f} s"
    return words + (", cancelled" if fiber["cancelled"] else "")


class Fibers(gdb.Command):  # type: ignore[misc]
    """Lists each reactor's run queues, and each fiber with its state and backtrace."""

    def __init__(self) -> None:
        super().__init__("weft-fibers", gdb.COMMAND_STACK)
        self.graft = Graft()
        gdb.unwinder.register_unwinder(None, self.graft, replace=True)

    def print_backtrace(self, saved: int | None) -> None:
        self.graft.saved = saved
        try:
            gdb.invalidate_cached_frames()
            frame = gdb.newest_frame()
            while saved and frame.type() == gdb.INLINE_FRAME:
                frame = frame.older()
            frame = frame.older() if saved else frame
            for _ in range(MOST_FRAMES):
                if frame:
                    print("    " + describe(frame.name(), frame.find_sal()))
                    frame = frame.older()
        finally:
            self.graft.saved = None
            gdb.invalidate_cached_frames()

    def print_reactor(self, reactor: Any) -> None:
        scheduler = reactor["scheduler"]
        fibers = list(members(scheduler["fibers"], "weft_fiber", "link"))
        print(f"reactor {reactor['id']}: {len(fibers)} fibers")
        for index in range(int(scheduler["queue_count"])):
            queue = scheduler["queues"][index]
            ids = [str(fiber["id"]) for fiber in members(queue["fibers"], "weft_fiber", "turn")]
            print(f"  run queue {group_name(queue)}: {' '.join(ids) or 'empty'}")
        queues = scheduler["jobs"], scheduler["batch"], scheduler["continuations"]["due"]
        jobs, batch, continuations = (len(list(members(each, "job", "link"))) for each in queues)
        print(f"  yet to start: {jobs + batch} handlers and calls, {continuations} continuations")
        for thread in gdb.selected_inferior().threads():
            if thread.ptid[1] == reactor["thread_id"]:
                thread.switch()
        for fiber in fibers:
            print(f'fiber {fiber["id"]} "{text(fiber["name"])}": '
                  f'{state(fiber, int(scheduler["now"]))}')
            print(f"  group {group_name(fiber['queue'])}, stack peak {stack_peak(fiber) // 1024} "
                  f"of {int(fiber['pool']['size']) // 1024} KiB, spawned {spawned(fiber)}")
            if scheduler["running"] == fiber.address:
                self.print_backtrace(None)
            elif str(fiber["state"]) != "FIBER_ENDED":
                self.print_backtrace(int(fiber["context"]["saved"]))

    def invoke(self, argument: str, from_tty: bool) -> None:
        runtime = gdb.lookup_static_symbol("the_runtime")
        if not runtime or not runtime.value():
            raise gdb.GdbError("Weft is not running here, or libweft has no debugging information")
        group = runtime.value()["shared"]["group"]
        selected = gdb.selected_thread()
        try:
            for index in range(int(group["count"])):
                self.print_reactor(group["reactors"][index].dereference())
        finally:
            selected.switch()


Fibers()
