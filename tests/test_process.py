"""What deepmix shares with the rest of a process: threads, forks, caches and files."""

import multiprocessing
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import deepmix
from deepmix import GaussianMixture, save
from deepmix._targets import replacing
from deepmix._threads import count_threads, single_threaded_blas, thread_map

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and file modes")


def python(code, *folders):
    path = os.pathsep.join(map(str, [Path(deepmix.__file__).parents[1], *folders]))
    command = [sys.executable, "-B", "-c", code]
    environment = os.environ | {"PYTHONPATH": path}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    """Set by a thread that then ends, so that none is left in control of the limit."""
    count_threads(None)  # It loads scipy's BLAS.
    before = max(blas_threads())

    def set_to(count):
        thread = threading.Thread(target=threadpool_limits, args=(count, "blas"))
        thread.start()
        thread.join()

    set_to(2)
    yield
    set_to(before)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_blas_is_restored_whichever_thread_ends_first(order, two_blas_threads):
    entered, leave, left = ([threading.Event() for _ in range(2)] for _ in range(3))
    end = threading.Event()

    def hold(i):
        with single_threaded_blas():
            entered[i].set()
            leave[i].wait()
        left[i].set()
        end.wait()  # It lives on, as a pool's threads do.

    for i in range(2):
        threading.Thread(target=hold, args=(i,), daemon=True).start()
        entered[i].wait()
    during = count_threads(None)
    for i in order:
        leave[i].set()
        left[i].wait()
    after = blas_threads()
    end.set()
    assert (during, after) == (2, {2})


def test_workers_run_under_the_limit(two_blas_threads):
    assert list(thread_map(lambda _: blas_threads(), range(4), 2)) == [{1}] * 4
    assert blas_threads() == {2}


@posix
def test_a_child_forked_beside_a_busy_thread_neither_hangs_nor_keeps_its_limit():
    code = """if True:
        import os, signal, threading
        from deepmix._threads import _blas_threads, single_threaded_blas
        before = _blas_threads()
        def busy():
            while True:
                with single_threaded_blas():
                    pass
        threading.Thread(target=busy, daemon=True).start()
        for _ in range(12):
            if not os.fork():
                signal.alarm(20)
                with single_threaded_blas():
                    pass
                os._exit(_blas_threads() != before)
            print(os.wait()[1], end="", flush=True)
    """
    assert python(code) == "0" * 12


@pytest.mark.slow
def test_a_cached_kernel_follows_a_change_in_another_file(tmp_path):
    head = "from deepmix._kernels.compile import kernel\n"
    tail = "from inner import f\n@kernel\ndef g(): return f()"
    (tmp_path / "outer.py").write_text(head + tail)
    code = "from outer import g; print(g(), sum(g.stats.cache_hits.values()))"
    results = []
    for value in (1, 1, 22):
        (tmp_path / "inner.py").write_text(f"{head}@kernel\ndef f(): return {value}")
        results.append(python(code, tmp_path))
    assert results == ["1 0", "1 1", "22 0"]


@pytest.mark.slow
def test_numba_is_switched_off_by_its_own_settings_too():
    code = """if True:
        import numba, numpy as np
        numba.config.DISABLE_JIT = True
        from deepmix import GaussianMixture
        X = np.random.default_rng(0).normal(size=(20_000, 8))
        print(round(GaussianMixture(2, tol=1, random_state=0).fit(X).score(X), 1))
    """
    assert python(code) == str(round(-4 * np.log(2 * np.pi * np.e), 1))


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400])
def test_a_draft_is_never_wider_than_the_file_that_it_replaces(mode, tmp_path, monkeypatch):
    model, path = GaussianMixture.from_parameters([1], [[0]], [[[1]]]), tmp_path / "a.npz"
    path.touch()
    path.chmod(mode)
    savez, modes = np.savez, []

    def watched(file, **arrays):
        modes.append(stat.S_IMODE(os.fstat(file.fileno()).st_mode))
        savez(file, **arrays)

    monkeypatch.setattr(np, "savez", watched)
    save(model, path)
    assert modes == [mode & 0o600] and stat.S_IMODE(path.stat().st_mode) == mode


def test_help_does_not_wait_for_scikit_learn():
    code = """if True:
        import contextlib, sys
        from deepmix._cli import main
        for words in [], ["fit"], ["score"], ["inspect"]:
            with contextlib.suppress(SystemExit):
                main([*words, "--help"])
        print("sklearn" in sys.modules)
    """
    out = python(code)
    assert "--stride" in out and out.endswith("False")


def test_ctrl_c_inside_a_kernel_is_still_a_keyboard_interrupt():
    from deepmix._threads import thread_map

    def kernel(cause):
        inner = SystemError()
        inner.__cause__ = cause
        raise SystemError from inner

    with pytest.raises(KeyboardInterrupt):
        list(thread_map(kernel, [KeyboardInterrupt()], 1))
    with pytest.raises(SystemError):
        list(thread_map(kernel, [ValueError()], 1))


def test_a_worker_of_a_pool_gets_its_threads():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(count_threads, (2,)) == 2


def test_a_failed_write_names_its_file_and_keeps_the_earlier_one(tmp_path):
    (path := tmp_path / "model.npz").write_bytes(b"earlier")
    with pytest.raises(OSError, match="No space.*model.npz"), replacing(path):
        raise OSError(28, "No space left on device")
    assert path.read_bytes() == b"earlier"
