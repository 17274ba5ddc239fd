"""Builds programs against an installed Weft, as docs/operations/deploy.md says to."""

import re
import shutil

from support import ROOT, check_echo, rig_for, run

CMAKE_BUILD = "cmake -G Ninja -B build && cmake --build build"


def recipe(language, having=""):
    page = (ROOT / "docs/operations/deploy.md").read_text()
    blocks = re.findall(rf"```{language}\n(.*?)```", page, re.S)
    [block] = (block for block in blocks if having in block)
    return block


def shell(script, directory, **env):
    done = run("sh", "-ec", script, cwd=directory, env=env, seconds=900)
    assert done.returncode == 0, done.stdout + done.stderr


def write_cmake_project(directory):
    shutil.copy(ROOT / "examples/minimal.c", directory / "echo.c")
    (directory / "CMakeLists.txt").write_text(recipe("cmake"))


def write_meson_project(directory):
    """Its git URL names a new repository of the checkout as it stands, committed or not."""
    origin = directory / "origin"
    shutil.copytree(ROOT, origin, ignore=lambda parent, names: [
        name for name in names if parent == str(ROOT) and name.startswith(("build", "."))])
    shell("git init -q && git add . && git -c user.name=test -c user.email= "
          "-c commit.gpgsign=false commit -qm Weft", origin)
    shutil.copy(ROOT / "examples/minimal.c", directory / "echo.c")
    (directory / "subprojects").mkdir()
    (directory / "subprojects/weft.wrap").write_text(
        recipe("ini", "wrap-git").replace("URL", origin.as_uri()))
    (directory / "meson.build").write_text(
        recipe("meson").replace("'c')", "'c', default_options: 'c_std=c99')"))


def check_server(*command, driver="epoll"):
    with rig_for(driver) as rig:
        server = rig.start("env", "LD_LIBRARY_PATH=", *command)
        check_echo(rig.connect((rig.ip, 7000)), 100_000)
        rig.check_path(server.stop())
