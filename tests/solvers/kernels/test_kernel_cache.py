"""Compiled code is reused while it is right, and never once it is stale or damaged."""

import os
import pkgutil
import subprocess
import sys
from operator import attrgetter

import numba
import pytest

from outfold.solvers.kernels.compiling import kernel

FILES = {
    "__init__.py": "",
    "constants.py": "STEP = 1\n",
    "helper.py": (
        "from outfold.solvers.kernels.compiling import kernel\n"
        "from toy import constants\n"
        "@kernel\n"
        "def step(): return constants.STEP\n"
    ),
    "top.py": (
        "from outfold.solvers.kernels.compiling import kernel\n"
        "from toy.helper import step\n"
        "@kernel\n"
        "def advance(x): return x + step()\n"
    ),
}


@pytest.fixture
def run(tmp_path):
    """Return what a kernel gives in a new process, and how many signatures came from the cache."""
    (tmp_path / "toy").mkdir()
    for name, source in FILES.items():
        (tmp_path / "toy" / name).write_text(source)
    code = "from toy.top import advance as f; print(f(10), f(0.5), len(f.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-B", "-c", code]
    return lambda: subprocess.check_output(
        command, cwd=tmp_path, env=environment, text=True
    ).split()


@pytest.mark.slow
def test_a_change_to_inlined_source_is_compiled_afresh(run, tmp_path):
    assert run() == ["11", "1.5", "0"]
    assert run() == ["11", "1.5", "2"]
    files = set(tmp_path.rglob("*.nbc"))
    (tmp_path / "toy/constants.py").write_text("STEP = 2\n")
    assert run() == ["12", "2.5", "0"]
    assert set(tmp_path.rglob("*.nbc")) == files


@pytest.mark.slow
def test_damaged_code_is_compiled_afresh_and_mended(run, tmp_path):
    run()
    emptied, altered = tmp_path.rglob("*advance*.nbc")
    emptied.write_bytes(b"")
    content = bytearray(altered.read_bytes())
    content[len(content) // 2] ^= 0xFF
    altered.write_bytes(content)
    assert run() == ["11", "1.5", "0"]
    assert run() == ["11", "1.5", "2"]


def double(x):
    return 2 * x


@pytest.mark.parametrize(
    "name",
    [
        "numba.core.caching:FunctionCache.save_overload",
        "numba.core.caching:FunctionCache._load_overload",
        "numba.core.runtime:rtsys.initialize",
        "numba.core.serialize:dumps",
    ],
)
def test_numba_still_has_the_private_function(name):
    assert callable(pkgutil.resolve_name(name))


@pytest.mark.parametrize("name", ["cache_path", "_cache_file.load", "_cache_file.save"])
def test_numbas_own_cache_still_has_the_private_attribute(name):
    assert attrgetter(f"_cache.{name}")(numba.njit(cache=True)(double))


@pytest.mark.parametrize("module", ["numba.core.caching", "numba.core.serialize"])
def test_a_kernel_runs_uncached_if_a_private_module_is_gone(module, monkeypatch):
    assert kernel(double).stats.cache_path is not None
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "outfold.solvers.kernels.disk_cache")
        patch.setitem(sys.modules, module, None)
        compiled = kernel(double)
    assert compiled.stats.cache_path is None
    assert compiled(21) == 42
