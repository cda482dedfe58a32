"""These tests need `npm ci && npm run build` in web/, Chromium and Firefox."""

import subprocess
from contextlib import ExitStack, closing

import pytest

from web.hosts import PACKAGE, Host


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """Starts a host, once for each kind and flags."""
    if not (PACKAGE / "dist" / "index.js").exists():
        pytest.skip("web/dist is not built")
    hosts = {}

    def start(kind, v8_flags=""):
        if (kind, v8_flags) not in hosts:
            hosts[kind, v8_flags] = Host(kind, tmp_path_factory.mktemp(kind), v8_flags)
        return hosts[kind, v8_flags]

    yield start
    for host in hosts.values():
        host.close()


@pytest.fixture(scope="session")
def minilm(start):
    """The example's folder of the published model, with its plan. The first call downloads it."""
    subprocess.run(["node", PACKAGE / "example" / "prepare.js"], check=True)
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
def new_page(start, browser, tmp_path):
    """Starts a browser that has loaded nothing yet."""
    with ExitStack() as hosts:
        yield lambda kind: hosts.enter_context(closing(Host(f"{browser}-{kind}", tmp_path)))


PLACES = "page", "isolated-page", "worker", "isolated-worker"


@pytest.fixture(params=["node", *(f"{browser}-{place}" for browser in ("chromium", "firefox") for place in PLACES)])
def host(request, start):
    return start(request.param)
