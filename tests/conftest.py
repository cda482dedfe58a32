import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import pytest

from octavo import _native
from octavo.rewrite.stage import Stage


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run many more seeds of the random tests")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("seeds"):
        metafunc.parametrize("seed", range(marker.args[0] * (25 if metafunc.config.getoption("--long") else 1)))


@pytest.fixture(params=["portable", "avx2", "avxvnni", "avx512", "avx512vnni", "amx", "neon", "i8mm"])
def isa(request, monkeypatch):
    if request.param not in _native.supported_isas():
        pytest.skip(f"this CPU has no {request.param}")
    monkeypatch.setenv("OCTAVO_ISA", request.param)
    if request.param == "amx" and _native.isa() != "amx":
        pytest.skip("the operating system refuses amx")
    return request.param


@pytest.fixture(autouse=True)
def _rewrite_on_any_cpu(monkeypatch):
    """Where only the portable kernels run, a session must be asked to use them."""
    monkeypatch.setenv("OCTAVO_ISA", _native.isa())


@pytest.fixture(autouse=True, scope="session")
def _no_cache_of_the_users():
    """For fixtures that outlive a test."""
    os.environ["OCTAVO_CACHE"] = "off"


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Each test has a cache of its own, which is made when it is first used."""
    folder = tmp_path_factory.getbasetemp() / "caches" / os.urandom(8).hex()
    monkeypatch.setenv("OCTAVO_CACHE", str(folder))
    monkeypatch.delenv("OCTAVO_CACHE_MB", raising=False)
    return folder


@pytest.fixture(autouse=True)
def _check_the_stages(monkeypatch):
    """Every rewrite in every test checks what each stage requires and ensures."""
    run = Stage.run

    def check(stage, verb, editor):
        for condition in getattr(stage, verb):
            culprit = next(condition(editor.model), None)
            assert culprit is None, f"{stage.name} {verb} {condition.__name__}, which fails at {culprit}"

    def checked_run(stage, editor):
        check(stage, "requires", editor)
        run(stage, editor)
        check(stage, "ensures", editor)

    monkeypatch.setattr(Stage, "run", checked_run)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
