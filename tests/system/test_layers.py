"""The lint that keeps each directory to those below it."""

from support import run
from tools import layers

TABLE = "| `src/top/` | |\n| `drivers/left/`, `drivers/right/` | |\n| `src/base/` | |\n"


def test_it_names_each_include_and_call_that_goes_up_or_sideways(tmp_path):
    for name, text in {
        layers.TABLE: TABLE,
        "src/top/a.h": "",
        "src/top/a.c": '#include "base/a.h"\nint low(void); int top(void) { return low(); }',
        "drivers/right/a.h": "",
        "drivers/left/inner/a.c": '#include "right/a.h"\n',
        "src/base/a.h": '#include "../top/a.h"\n',
        "src/base/a.c": "int top(void); int low(void) { return top(); }",
        "src/stray/a.c": "",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    objects = {tmp_path / f"{name}.o": tmp_path / f"src/{name}/a.c" for name in ("top", "base")}
    for compiled, source in objects.items():
        run("cc", "-c", f"-I{tmp_path}/src", source, "-o", compiled, check=True)
    assert list(layers.faults(tmp_path, objects)) == [
        "src/stray/a.c: its directory is not in the table of layers",
        "drivers/left/inner/a.c: uses right/a.h of drivers/right/, "
        "which is not below drivers/left/",
        "src/base/a.c: uses top of src/top/, which is not below src/base/",
        "src/base/a.h: uses ../top/a.h of src/top/, which is not below src/base/"]
