import logging

import pytest

import octavo
from octavo.runtime import cache
from support.small_models import FEED


@pytest.fixture
def on_disk(tmp_path):
    if cache.is_in_memory(tmp_path):
        pytest.skip("models in this temporary folder are not cached")


@pytest.fixture
def opened(caplog):
    """Opens a model. Gives its answer, and what the log line says of the cache."""

    def call(*arguments, **keywords):
        with caplog.at_level(logging.INFO, "octavo"):
            session = octavo.InferenceSession(*arguments, **keywords)
        return session.run(None, FEED)[0], caplog.records[-1].getMessage().rpartition(" s, ")[2].removesuffix(")")

    return call
