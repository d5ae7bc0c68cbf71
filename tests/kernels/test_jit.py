"""Kernels run whatever the state of numba's cache."""

import errno
import importlib.util
import sys
from pathlib import Path

import pytest
from numba.core import caching

import harken
from harken.audio.features import FeatureConfig
from harken.corpus.cache import FeatureCache

SOURCE = "from harken.kernels.jit import compile_kernel\n@compile_kernel()\ndef add(x):\n    return x + {}\n"


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(caching.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_anew(increment):
        (tmp_path / "kernel.py").write_text(SOURCE.format(increment))
        spec = importlib.util.spec_from_file_location("kernel", tmp_path / "kernel.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "kernel", module)
        spec.loader.exec_module(module)
        return module.add

    return import_anew


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_kernel_runs_without_a_writable_cache_directory(import_kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_disk_full)
    assert import_kernel(1)(2) == 3
    assert not [*tmp_path.rglob("*.nbi")]


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms find the home directory otherwise")
def test_a_user_without_a_home_gets_no_cache_in_the_working_directory(import_kernel, tmp_path, monkeypatch):
    def raise_unknown_user(user_id):
        raise KeyError(user_id)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "__pycache__").touch()  # So the install is unwritable, for root too.
    for name in ("HOME", "XDG_CACHE_HOME", "HARKEN_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", raise_unknown_user)
    assert import_kernel(1)(2) == 3
    assert not FeatureCache(FeatureConfig(), gigabytes=1).holds(1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["__pycache__", "kernel.py"]


def test_a_full_disk_leaves_no_reference_to_outdated_code(import_kernel, monkeypatch):
    assert import_kernel(1)(2) == 3
    with monkeypatch.context() as patch:
        patch.setattr(caching.IndexDataCacheFile, "_save_data", raise_disk_full)
        assert import_kernel(10)(2) == 12
    assert import_kernel(10)(2) == 12


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_truncated_cache_file_is_replaced(import_kernel, tmp_path, pattern):
    import_kernel(1)(2)
    [cache_file] = tmp_path.rglob(pattern)
    cache_file.write_bytes(b"")
    assert import_kernel(1)(2) == 3
    kernel = import_kernel(1)
    assert kernel(2) == 3
    assert kernel.stats.cache_hits


def test_no_module_uses_numbas_mandatory_cache():
    paths = Path(harken.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if "cache=True" in path.read_text(encoding="utf-8")] == ["jit.py"]
