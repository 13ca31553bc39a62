"""C, C++ and Rust programs find and run the library from outside the checkout."""

import os
import shutil
from pathlib import Path

import pytest

from toolchain import ROOT, VERSION, attempt, configured, run, tool

ROUND_TRIP = "4096 codes, 128 scales, largest error 0.03"


@pytest.fixture
def project(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("consumer"), tmp_path / "consumer")
    for name in ("quickstart.c", "quickstart.cpp"):
        shutil.copy(ROOT / "examples" / name, folder)
    return folder


def configure_command(project, *options):
    return configured("CMAKE_COMMAND"), "-S", project, "-B", project / "build", *options


def build_and_run(project):
    run(configured("CMAKE_COMMAND"), "--build", project / "build", "--parallel", os.cpu_count())
    assert run(project / "build/quickstart_c")
    assert ROUND_TRIP in run(project / "build/quickstart_cpp")


def test_prefix_holds_the_headers_and_nothing_of_the_tests(prefix):
    files = {path.name for path in prefix.rglob("*") if path.is_file() and path.suffix != ".cmake"}
    libraries = {f"libpdlquant.so{suffix}" for suffix in ("", f".{VERSION.split('.')[0]}", f".{VERSION}")}
    assert files == {"pdlquant.h", "pdlquant.hpp", "pdlquant.pc", "LICENSE", "NOTICE", *libraries}


def test_find_package_gives_a_target_for_c_and_cpp(project, prefix):
    run(*configure_command(project, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED_VERSION={VERSION}"))
    build_and_run(project)


def test_find_package_refuses_another_major_version(project, prefix):
    result = attempt(*configure_command(project, f"-DCMAKE_PREFIX_PATH={prefix}", "-DWANTED_VERSION=99"))
    assert result.returncode != 0
    assert f"version: {VERSION}" in result.stderr


def test_add_subdirectory_builds_the_library_and_nothing_else(project):
    run(*configure_command(project, f"-DPDLQUANT_SOURCES={ROOT}", "-DPDLQ_CUDA=OFF"))
    build_and_run(project)
    assert "Total Tests: 0" in run(configured("CMAKE_CTEST_COMMAND"), "-N", cwd=project / "build")
    assert not {"tests", "examples", "venv"} & {path.name for path in (project / "build/pdlquant").iterdir()}
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (project / "build/CMakeCache.txt").read_text()


def test_pkg_config_gives_the_version_and_the_flags(project, lib_dir):
    def ask(*questions):
        return run(tool("pkg-config"), *questions, "pdlquant", PKG_CONFIG_PATH=lib_dir / "pkgconfig").split()

    assert ask("--modversion") == [VERSION]
    run(configured("CMAKE_C_COMPILER"), "-std=c99", "quickstart.c", *ask("--cflags", "--libs"), cwd=project)
    assert run(project / "a.out", LD_LIBRARY_PATH=lib_dir)


def test_rust_tests_pass_with_the_library_from_pkg_config(crate, lib_dir):
    tool("pkg-config")
    output = run(tool("cargo"), "test", "--offline", cwd=crate, PKG_CONFIG_PATH=lib_dir / "pkgconfig")
    assert "group_mixes_recipes_and_input_types ... ok" in output


def test_rust_program_depends_on_the_crate_with_the_library_from_a_variable(crate, lib_dir, tmp_path):
    (tmp_path / "src").mkdir()
    shutil.copy(crate / "examples/quickstart.rs", tmp_path / "src/main.rs")
    (tmp_path / "Cargo.toml").write_text(
        f'package = {{ name = "user", edition = "2021" }}\ndependencies.pdlquant.path = "{crate}"\n'
    )
    output = run(
        tool("cargo"), "run", "--offline", cwd=tmp_path, PDLQ_LIB_DIR=lib_dir, LD_LIBRARY_PATH=lib_dir
    )
    assert ROUND_TRIP in output


def test_rust_build_without_the_library_says_how_to_find_it(crate, tmp_path):
    result = attempt(tool("cargo"), "check", "--offline", cwd=crate, PKG_CONFIG_LIBDIR=tmp_path)
    assert result.returncode != 0
    assert "set PDLQ_LIB_DIR" in result.stderr
