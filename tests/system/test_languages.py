"""What compilers make of Weft: C++'s exceptions in fibers, and calls that must not compile."""

import pytest

from support import BUILD, ROOT, run
from harness.program import parse_log

INCLUDE = BUILD.parent / "include"
SHARED = ["-L", BUILD, "-lweft"]


@pytest.mark.parametrize("compiler", ["g++", "clang++", "g++ -static-libstdc++"])
def test_each_fiber_has_its_own_exceptions(compiler, tmp_path):
    built = run(*compiler.split(), "-std=c++17", "-Wall", "-Werror", "-I", INCLUDE,
                ROOT / "tests/support/programs/exceptions.cc", *SHARED, "-o", tmp_path / "program")
    assert built.returncode == 0, built.stderr
    for options in ([], ["--simulate"]):
        done = run(tmp_path / "program", *options)
        assert done.returncode == 0, done.stderr


def compile_call(compiler, call, *options):
    return run(compiler, "-I", INCLUDE, "-xc", "-", *options, input=f"""
        #include <weft/log.h>
        int main(int count, char **words) {{ const char *name = *words; {call}; }}\n""")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("arguments, complaint", [
    ('"hello %s", name', "pairs of a key and a value"),
    ('"hello", "name", name, "count"', "pairs of a key and a value"),
    ('"hello %s %d", name, count', "int-conversion"),
    ('"hello", "words", words', "incompatible-pointer-types")])
def test_a_log_call_that_is_not_pairs_of_strings_does_not_compile(compiler, arguments, complaint):
    done = compile_call(compiler, f"weft_log(WEFT_INFO, {arguments})", "-fsyntax-only")
    assert done.returncode != 0 and complaint in done.stderr, done.stderr


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_any_log_call_that_compiles_gives_one_whole_line(compiler, tmp_path):
    built = compile_call(compiler, r"""
        weft_log(WEFT_INFO, name, "count", WEFT_TEXT("%d", count++), "left", NULL);
        weft_log(WEFT_DEBUG, "unseen", "count", WEFT_TEXT("%d", count++));
        weft_log(WEFT_INFO, "keys", "a b\nlevel=error", WEFT_TEXT("%d", count), "", "empty");
        weft_log(1000000, "level")""", "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror",
                         *SHARED, "-o", tmp_path / "program")
    assert built.returncode == 0, built.stderr
    assert parse_log(run(tmp_path / "program").stderr) == [
        {"level": "info", "msg": str(tmp_path / "program"), "count": "1"},
        {"level": "info", "msg": "keys", "a_b_level_error": "2", "_": "empty"},
        {"level": "error", "msg": "level"}]
