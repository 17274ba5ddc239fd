"""The lint's check of the layers."""

from tools import layers

TABLE = "| `src/top/` | |\n| `drivers/left/`, `drivers/right/` | |\n| `src/base/` | |\n"


def test_only_includes_of_lower_rows_pass(tmp_path):
    for path, text in {
        "docs/reference/architecture.md": TABLE,
        "src/top/a.c": '#include "top/a.h"\n#include "left/a.h"\n#include "base/a.h"\n',
        "drivers/left/a.c": '#include "right/a.h"\n#include <sys/types.h>\n',
        "src/base/a.h": '#include "../top/a.h"\n',
        "src/stray/a.c": "",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert list(layers.faults(tmp_path)) == [
        "drivers/left/a.c: includes right/, which is not below left/",
        "src/base/a.h: includes top/, which is not below base/",
        "src/stray/a.c: its directory is not in the table of layers"]
