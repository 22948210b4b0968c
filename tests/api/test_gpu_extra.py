"""The core needs nothing of the GPU engine's, and says so when a CUDA array does."""

import pytest

from tests.support.process import run_python


def test_the_core_imports_neither_torch_nor_triton():
    code = """
        import sys
        nbdnn.convolution(random(1, 2, 5), random(2, 2, 3))
        print(sorted({"torch", "triton", "nbdnn.gpu"} & sys.modules.keys()))
    """
    assert run_python(code).stdout.strip() == "[]"


@pytest.mark.parametrize("call", ["convolution(array, array)", "elementwise(array, 'relu')"])
def test_a_missing_extra_is_named(call):
    code = f"""
        import sys
        sys.modules["torch"] = sys.modules["triton"] = None

        class Array:
            def __dlpack_device__(self):
                return 2, 0

        array = Array()
        try:
            nbdnn.{call}
        except TypeError as error:
            print(error)
    """
    assert "pip install 'nbdnn[gpu]'" in run_python(code).stdout
