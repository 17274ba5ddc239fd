"""Prints docs/reference/api.md, from the public headers."""

from __future__ import annotations

import re
import textwrap
from pathlib import Path

HEADERS = Path(__file__).parents[1] / "include/weft"
SKIPPED = {"api.h", "weft.h"}
PRIVATE_FROM_HERE = "/* The rest is how"

PREFACE = """# API reference

`./dev docs` makes this page from [the headers](../../include/weft). `<weft/weft.h>` includes all
but {apart}.

- A call returns 0 or a count, or a negative errno.
- A call that can wait takes an absolute `deadline`: `weft_after(duration)`, `WEFT_FOREVER`, or 0
  to try without waiting. It returns `-ETIMEDOUT` at the deadline, and `-ECANCELED` in a
  cancelled fiber.
- Other fibers may run during such a call, even if it need not wait.
- Unless a comment says otherwise, call from a fiber, and use an object on the reactor that made it.
  Misuse aborts the process with a message.
- A [reactor](architecture.md#one-core-one-owner) is one thread's event loop, and a
  [turn](architecture.md#a-turn) is one pass of that loop. A bypass driver is AF_XDP or DPDK.
"""


def paragraph(text: str) -> str:
    """Whatever looks like C is set as code."""
    code = r"`([^`]*)`|(\*?\b(?:weft|WEFT)_\w+(?:\([^()]*\))?|\b\w+\([^()]*\)|\*\w+|<\S+>)"
    return textwrap.fill(re.sub(code, r"`\1\2`", " ".join(text.split())), 100,
                         break_on_hyphens=False, break_long_words=False)


def prose(comment: str) -> str:
    """As Markdown. Indented lines stay as they are."""
    lines = re.sub(r"^ \* ?", "", comment[2:-2].strip("\n"), flags=re.M).strip()
    return "\n\n".join(part if part.startswith("    ") else paragraph(part)
                       for part in lines.split("\n\n"))


def section(header: Path) -> str:
    text = header.read_text().split(PRIVATE_FROM_HERE)[0]
    text = re.sub(r"^(#pragma|#include|WEFT_BEGIN_API|WEFT_END_API).*\n", "", text, flags=re.M)
    text = re.sub(r"^WEFT_INLINE ", "", text, flags=re.M)
    text = re.sub(r" *\\\n(.*\\\n)*.*", "", text)  # the bodies of long macros
    parts = [f"## {header.name}"]
    for comment, code in re.findall(r"(?:^(/\*.*?\*/))?(.*?)(?=^/\*|\n\n(?=\S)|\Z)|\n", text,
                                    re.M | re.S):
        if code.strip():
            parts.append(f"```c\n{code.strip()}\n```")
        if comment:
            parts.append(prose(comment))
    return "\n\n".join(parts)


def page() -> str:
    headers = [path for path in sorted(HEADERS.iterdir()) if path.name not in SKIPPED]
    included = "".join((HEADERS / name).read_text() for name in ("continuation.h", *SKIPPED))
    apart = ", ".join(f"`{path.name}`" for path in headers if f"/{path.name}>" not in included)
    contents = textwrap.fill(" · ".join(f"[{path.stem}](#{path.stem}h)" for path in headers), 100)
    return "\n\n".join([PREFACE.format(apart=apart).strip(), contents, *map(section, headers)])


if __name__ == "__main__":
    print(page())
