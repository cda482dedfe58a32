"""These tests need `npm ci && npm run build` in web/, and Chromium."""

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


@pytest.fixture
def node(start):
    return start("node")


@pytest.fixture
def page(start):
    return start("page")


@pytest.fixture(params=["node", "page", "isolated-page", "worker", "isolated-worker"])
def host(request, start):
    return start(request.param)
