"""These tests need `npm ci && npm run build` in web/, Chromium and Firefox."""

import os
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import cache

import pytest

from web.hosts import PACKAGE, Driver, Host


@pytest.fixture(scope="session")
def driver():
    """Starts Node or a browser, once for each engine and flags."""
    if not (PACKAGE / "dist" / "index.js").exists():
        pytest.skip("web/dist is not built")
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("some web tests rebuild what others read, so run them without -n")
    with ExitStack() as drivers:
        yield cache(lambda engine, v8_flags: drivers.enter_context(closing(Driver(engine, v8_flags))))


@pytest.fixture(scope="session")
def start(driver, tmp_path_factory):
    """Opens a host, once for each kind and flags."""

    @cache
    def start(kind, v8_flags=""):
        return Host(driver(kind.partition("-")[0], v8_flags), kind, tmp_path_factory.mktemp(kind))

    return start


@pytest.fixture(scope="session")
def minilm(start):
    """The example's folder of the published model, with its plan. The first call downloads it."""
    subprocess.run([sys.executable, PACKAGE / "example" / "get_minilm.py"], check=True)
    return PACKAGE / "example" / "models" / "Xenova" / "all-MiniLM-L6-v2"


@pytest.fixture
def node(start):
    return start("node")


@pytest.fixture(params=["chromium", "firefox"])
def browser(request):
    return request.param


@pytest.fixture
def page(start, browser):
    return start(f"{browser}-page")


@pytest.fixture
def new_page(driver, browser, tmp_path):
    """Opens a page that has loaded nothing yet."""
    with ExitStack() as hosts:
        yield lambda kind: hosts.enter_context(closing(Host(driver(browser, ""), kind, tmp_path)))


PLACES = "page", "isolated-page", "worker", "isolated-worker"


@pytest.fixture(params=["node", *(f"{browser}-{place}" for browser in ("chromium", "firefox") for place in PLACES)])
def host(request, start):
    return start(request.param)
