"""What compilers make of Weft: C++'s exceptions in fibers, and calls that must not compile."""

import re

import pytest

from support import BUILD, ROOT, need, rig_for, run
from harness.program import parse_log

INCLUDE = BUILD.parent / "include"
SHARED = ["-L", BUILD, "-lweft"]
HEADERS = sorted((INCLUDE / "weft").iterdir())
CXX = ["g++", "clang++"]
STRICT = ["-I", INCLUDE, "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wold-style-cast",
          "-Werror"]
FOR_THE_HEADERS = {"WEFT_RESERVED", "WEFT_CAST"}


@pytest.mark.parametrize("compiler", ["g++", "clang++", "g++ -static-libstdc++"])
def test_each_fiber_has_its_own_exceptions(compiler, tmp_path):
    built = run(*compiler.split(), "-std=c++17", "-Wall", "-Werror", "-I", INCLUDE,
                ROOT / "tests/support/programs/exceptions.cc", *SHARED, "-o", tmp_path / "program")
    assert built.returncode == 0, built.stderr
    for options in ([], ["--simulate"]):
        done = run(tmp_path / "program", *options)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("standard", ["c++17", "c++2b"])
@pytest.mark.parametrize("compiler", CXX)
def test_each_header_stands_alone_in_strict_cpp(compiler, standard):
    for header in HEADERS:
        done = run(compiler, f"-std={standard}", *STRICT, "-fsyntax-only", "-xc++", "-",
                   input=f"#include <weft/{header.name}>\n")
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("compiler", CXX)
def test_each_macro_works_in_cpp(compiler, tmp_path):
    source = ROOT / "tests/support/programs/macros.cc"
    defined = re.findall(r"^#define (\w*[^_\W])\(", "".join(
        header.read_text().split("/* The rest is how")[0] for header in HEADERS), re.M)
    assert {name for name in defined if name not in source.read_text()} == FOR_THE_HEADERS
    built = run(compiler, "-std=c++17", *STRICT, source, *SHARED, "-o", tmp_path / "program")
    assert built.returncode == 0, built.stderr
    done = run(tmp_path / "program")
    assert done.returncode == 0, done.stderr
    alone, results = parse_log(done.stderr)
    assert alone == {"level": "info", "msg": "alone"}
    assert list(results.values())[1:-1] == ["results", "42", "a b"]


@pytest.mark.parametrize("compiler", CXX)
@pytest.mark.parametrize("arguments", ['"hello %s", name', '"hello %s %d", name, count'])
def test_a_wrong_log_call_does_not_compile_in_cpp(compiler, arguments):
    def status_of(call):
        return compile_call(compiler, call, "-fsyntax-only", language="c++").returncode

    assert status_of('weft_log(WEFT_INFO, "hello", "name", name)') == 0
    assert status_of(f"weft_log(WEFT_INFO, {arguments})") != 0


@pytest.mark.parametrize("compiler", CXX)
def test_the_cpp_example_answers_and_unwinds(compiler, tmp_path):
    need("root")
    built = run(compiler, "-std=c++17", *STRICT, ROOT / "examples/raii.cc", *SHARED,
                "-o", tmp_path / "program")
    assert built.returncode == 0, built.stderr
    with rig_for("epoll") as rig:
        server = rig.start(tmp_path / "program")
        with rig.connect((rig.ip, 7000)) as client:
            client.sendall(b"84 2\n1 0\nx\n")
            replies = client.makefile()
            assert [replies.readline() for _ in range(3)] == [
                "42\n", "error: cannot divide by zero\n", "error: expected two numbers\n"]
            client.sendall(b"9" * 300)
            with pytest.raises(ConnectionResetError):
                replies.readline()
        server.stop()
        assert "level=error" not in server.log()


def compile_call(compiler, call, *options, language="c"):
    return run(compiler, "-I", INCLUDE, f"-x{language}", "-", *options, input=f"""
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
