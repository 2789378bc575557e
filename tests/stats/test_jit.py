import os
import subprocess
import sys

import pytest

INNER = """
from stream_app.stats.jit import lazy_jit
@lazy_jit
def inner(x):
    return x + {}
"""
OUTER = """
from inner import inner
from stream_app.stats.jit import jit
@jit
def outer(x):
    return 2 * inner(x)
"""
REPORT = "from outer import outer; print(outer(1), len(outer.compiled.stats.cache_hits))"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "inner.py").write_text(INNER.format(1))
    (tmp_path / "outer.py").write_text(OUTER)

    def run(program, **settings):
        env = {**os.environ, "NUMBA_CACHE_DIR": "", **settings}
        command = [sys.executable, "-B", "-c", program]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    return run


def test_cached_code_is_reused_until_a_callee_in_another_file_changes(run, tmp_path):
    assert run(REPORT) == ["4", "0"]
    assert run(REPORT) == ["4", "1"]
    (tmp_path / "inner.py").write_text(INNER.format(10))
    assert run(REPORT) == ["22", "0"]


def test_works_with_nowhere_to_cache(run, tmp_path):
    # A file in a folder's place blocks writing even for root.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    assert run(REPORT, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["4", "0"]


def test_a_lazy_function_compiles_once_it_has_been_busy(run):
    program = """
import sys
from stream_app.stats import jit
from inner import inner
jit._PATIENCE_SECONDS = 0.05
print(inner(1), "numba" in sys.modules)
while "numba" not in sys.modules:
    inner(1)
print(inner(1), len(inner.compiled.signatures))
"""
    assert run(program) == ["2", "False", "2", "1"]
