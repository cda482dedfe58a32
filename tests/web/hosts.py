"""Runs the functions of web/test/scenarios.js in Node or in a headless browser."""

import base64
import json
import subprocess
import threading
import uuid
from pathlib import Path

import numpy as np

import octavo

PACKAGE = Path(__file__).parents[2] / "web"
PATIENCE = 120  # Seconds, so that a deadlock fails.


class RejectedError(Exception):
    """JavaScript threw."""


def _encode(array):
    return {"type": array.dtype.name, "dims": array.shape, "base64": base64.b64encode(array.tobytes()).decode()}


def _decode(item):
    if item.keys() != {"type", "dims", "base64"}:
        return item
    return np.frombuffer(base64.b64decode(item["base64"]), item["type"]).reshape(item["dims"])


class Host:
    def __init__(self, kind, folder, v8_flags=""):
        self.kind, self.folder = kind, folder
        command = ["node", PACKAGE / "test" / "driver.js", kind, folder, v8_flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def call(self, scenario, **argument):
        """Arrays pass both ways as tensors."""
        print(json.dumps([scenario, argument], default=_encode), file=self.process.stdin, flush=True)
        watchdog = threading.Timer(PATIENCE, self.process.terminate)  # Killed, it would leave its browser running.
        watchdog.start()
        line = self.process.stdout.readline()
        watchdog.cancel()
        answer = json.loads(line, object_hook=_decode)
        if "error" in answer:
            raise RejectedError(answer["error"])
        return answer["result"]

    def prepare(self, model, strict=False):
        """Returns the plan's name."""
        name = f"{uuid.uuid4().hex}.octavo"
        octavo.optimize(model, self.folder / name, strict=strict, target="web")
        return name

    def put(self, data):
        name = uuid.uuid4().hex
        (self.folder / name).write_bytes(data)
        return name

    def run(self, plan, *feeds, **options):
        """The session's properties, and `answers`: a list of outputs for each feed."""
        result = self.call("run", plan=plan, feeds=feeds, options=options)
        return result | {"answers": [[answer[name] for name in result["outputNames"]] for answer in result["answers"]]}

    def close(self):
        """It must end by itself: idle workers may not keep Node alive."""
        try:
            self.process.communicate(timeout=30)
        finally:
            self.process.kill()
        assert self.process.returncode == 0
