"""Swath's calls against the signatures of TensorRT's real Python bindings, which needs no GPU.

docs/architecture.md says how to run this with the bindings alone, without TensorRT's large libraries.
"""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from edge.errors import MachineError
from edge.model import load_model
from tests.networks import kit, stand_in

SPEC = find_spec("tensorrt_bindings") or find_spec("tensorrt")
pytestmark = pytest.mark.skipif(SPEC is None, reason="TensorRT's Python bindings are not installed")

READ_DOCS = """
import functools, importlib, json, sys
package = importlib.import_module(sys.argv[1])
docs = {name: functools.reduce(getattr, name.split("."), package).__doc__ for name in sys.argv[2:]}
print(json.dumps(docs))
"""
#: How the bindings spell each type that Swath passes.
SPELLINGS = {"bytes": "[Bb]uffer", "int": "int|SupportsInt", "Logger": "ILogger", "tuple": "tuple|Dims"}


def empty_libraries(folder):
    """An environment in which the bindings import without TensorRT, for they link to only a few names."""
    (bindings,) = Path(SPEC.origin).parent.glob("tensorrt*.so")
    if SPEC.name == "tensorrt" or find_spec("tensorrt_libs"):
        return os.environ
    symbols = subprocess.check_output(["nm", "-D", "-u", bindings], text=True)
    names = re.findall(r" U (\w*(?:Infer|NvOnnx|PluginRegistry)\w*)", symbols)
    (folder / "empty.c").write_text("".join(f"void *{name}(void) {{ return 0; }}\n" for name in names))
    for library in set(re.findall(rb"libnv\w+\.so\.\d+", bindings.read_bytes())):
        subprocess.check_call(["cc", "-shared", "-fPIC", "empty.c", "-o", library], cwd=folder)
    return {**os.environ, "LD_LIBRARY_PATH": str(folder)}


def test_every_call_fits_a_real_signature(tensorrt, exported, tmp_path):
    path = exported(kit.patch_cnn(), window=3).path
    tensorrt.parses = False
    with pytest.raises(MachineError):
        load_model(path, "tensorrt")
    tensorrt.parses = True
    load_model(path, "tensorrt")
    assert len(stand_in.used) > 20

    command = [sys.executable, "-c", READ_DOCS, SPEC.name, *stand_in.used]
    docs = json.loads(subprocess.check_output(command, env=empty_libraries(tmp_path)))
    for name, given in stand_in.used.items():
        if given is not None:
            types = "".join(rf", \w+: [\w.]*\b(?:{SPELLINGS.get(kind, kind)})\b[^,)]*" for kind in given)
            signature = rf"{name.partition('.')[2]}\(self: [\w.]+{types}(?:, \w+: [^,=]+ = [^,]+)*\) ->"
            assert re.search(signature, docs[name]), f"{name}({', '.join(given)}) fits none of {docs[name]}"
