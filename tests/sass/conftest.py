import pytest

from binary import images
from toolchain import LIBRARY, nvcc, run, tool


@pytest.fixture(scope="session")
def cuda_build_and_disassembler():
    nvcc()
    tool("cuobjdump")
    tool("nvdisasm")


@pytest.fixture(scope="session")
def kernels(cuda_build_and_disassembler):
    return list(images(LIBRARY))


@pytest.fixture(scope="session")
def compile_for(cuda_build_and_disassembler, tmp_path_factory):
    """Makes a binary of a source, with machine code for one architecture."""

    def compile_source(architecture, source):
        if f"sm_{architecture}" not in run(nvcc(), "--list-gpu-code").split():
            pytest.skip(f"this nvcc cannot compile for sm_{architecture}")
        binary = tmp_path_factory.mktemp(source.stem) / "kernels.fatbin"
        run(nvcc(), "-std=c++20", "-fatbin", f"-arch=sm_{architecture}", source, "-o", binary)
        return binary

    return compile_source
