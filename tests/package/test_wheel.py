"""pip installs from an sdist, the wheel made of it, and a git URL, and the package then works alone.

These builds leave CUDA out, which would take minutes for each architecture.
"""

import email
import importlib.util
import re
import shutil
import site
import sys
import zipfile
from pathlib import Path

import numpy
import pytest

from toolchain import ROOT, VERSION, attempt, missing, run, tool

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")

PROBE = """
import numpy as np, pdlquant
q = pdlquant.quantize(np.float32([[896, -2]]), pdlquant.Recipe("fp8"))
print(pdlquant.__version__, q.codes.tobytes().hex(), q.scales.item())
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libpdlquant" in line})
"""


def require(*modules):
    for module in modules:
        if not importlib.util.find_spec(module):
            missing(module)


@pytest.fixture(scope="module", autouse=True)
def build_backend():
    require("pip", "build", "scikit_build_core")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, ROOT)
    run(*PIP, "wheel", *OFFLINE, f"pdlquant-{VERSION}.tar.gz", cwd=folder, PDLQ_CUDA="OFF")
    (built,) = folder.glob("*.whl")
    return built


def site_packages(python):
    return next(python.parents[1].glob("lib/python*/site-packages"))


@pytest.fixture
def fresh_python(tmp_path):
    """The interpreter of a new environment that holds NumPy alone. A link to it needs no network."""
    python = tmp_path / "environment/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", python.parents[1])
    for entry in Path(numpy.__file__).parents[1].glob("numpy*"):
        (site_packages(python) / entry.name).symlink_to(entry)
    return python


def install(wheel, python):
    run(*PIP, "install", *OFFLINE, "--target", site_packages(python), wheel)


def assert_works_alone(python):
    result, library = run(python, "-c", PROBE, cwd=python.parent).splitlines()
    assert result == f"{VERSION} 7eb8 2.0"
    assert library.startswith(str(python.parents[1]))


def test_wheel_serves_any_cpython_from_3_10_and_requires_only_numpy(wheel):
    assert wheel.name.startswith(f"pdlquant-{VERSION}-cp310-abi3-")
    assert not wheel.name.endswith("-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = email.message_from_bytes(archive.read(f"pdlquant-{VERSION}.dist-info/METADATA"))
    assert [line for line in metadata.get_all("Requires-Dist") if "extra ==" not in line] == ["numpy>=1.24"]
    others = {name for name in names if not name.endswith((".py", "/")) and ".dist-info/" not in name}
    assert others == {"pdlquant/libpdlquant.so", "pdlquant/_native.abi3.so", "pdlquant/py.typed"}


def test_the_module_links_neither_the_library_nor_python_nor_torch(wheel, tmp_path):
    module = zipfile.ZipFile(wheel).extract("pdlquant/_native.abi3.so", tmp_path)
    needed = re.findall(r"NEEDED.*\[(.*?)\.so", run(tool("readelf"), "--dynamic", module))
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm", "libstdc++", "libgcc_s", "ld-linux-x86-64"}


def test_wheel_works_in_a_fresh_environment(wheel, fresh_python):
    install(wheel, fresh_python)
    assert_works_alone(fresh_python)


def test_wheel_has_the_command_which_names_its_extra(wheel, fresh_python):
    install(wheel, fresh_python)
    assert (site_packages(fresh_python) / "bin/pdlquant").exists()
    assert (site_packages(fresh_python) / "pdlquant/convert/command.py").exists()
    result = attempt(fresh_python, "-m", "pdlquant", "--help", cwd=fresh_python.parent)
    assert result.returncode == 1
    assert 'pip install "pdlquant[convert]"' in result.stderr


def test_git_url_works_in_a_fresh_environment(fresh_python, tmp_path):
    tool("git")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    # Unoptimized, for time: the sdist's build covers the default.
    quick = {"PDLQ_CUDA": "OFF", "SKBUILD_CMAKE_BUILD_TYPE": "None"}
    run(*PIP, "wheel", *OFFLINE, f"git+{ROOT.as_uri()}", cwd=tmp_path, **quick)
    install(*tmp_path.glob("*.whl"), fresh_python)
    assert_works_alone(fresh_python)


def test_example_runs_on_the_installed_wheel(wheel, fresh_python, tmp_path):
    require("torch", "safetensors", "tqdm")
    install(wheel, fresh_python)
    # Last on the path, so that torch comes from this interpreter's packages and pdlquant does not.
    (site_packages(fresh_python) / "outer.pth").write_text("\n".join(site.getsitepackages()))
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    weight = {"layer.proj.weight": numpy.linspace(-1, 1, 200 * 576, dtype=numpy.float32).reshape(200, 576)}
    importlib.import_module("safetensors.numpy").save_file(weight, tmp_path / "model.safetensors")

    output = run(fresh_python, examples / "quantize_weights.py", tmp_path, "--device=cpu", cwd=tmp_path)

    assert 0 < float(re.search(r"([\d.]+)% overall", output)[1]) < 4
