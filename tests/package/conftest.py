"""Installed copies of the library, made once and far from the checkout."""

import shutil

import pytest

from toolchain import BUILD, ROOT, configured, run


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The C package, moved after it was installed so that no absolute path in it can work."""
    folder = tmp_path_factory.mktemp("c-package")
    run(configured("CMAKE_COMMAND"), "--install", BUILD, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "prefix")


@pytest.fixture(scope="session")
def lib_dir(prefix):
    return prefix / configured("CMAKE_INSTALL_LIBDIR")


@pytest.fixture(scope="session")
def crate(tmp_path_factory):
    copy = tmp_path_factory.mktemp("rust") / "pdlquant"
    return shutil.copytree(ROOT / "bindings/rust", copy, ignore=shutil.ignore_patterns("target"))
