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


class Driver:
    """A process of Node, with its browser if `engine` names one."""

    def __init__(self, engine, v8_flags=""):
        command = ["node", PACKAGE / "test" / "driver.js", engine, v8_flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def call(self, *message):
        print(json.dumps(message, default=_encode), file=self.process.stdin, flush=True)
        watchdog = threading.Timer(PATIENCE, self.process.terminate)  # Killed, it would leave its browser running.
        watchdog.start()
        line = self.process.stdout.readline()
        watchdog.cancel()
        assert line, f"the driver ended, or gave no answer to '{message[1]}' in {PATIENCE} seconds"
        answer = json.loads(line, object_hook=_decode)
        if "error" in answer:
            raise RejectedError(answer["error"])
        return answer["result"]

    def close(self):
        """It must end by itself: idle workers may not keep Node alive."""
        try:
            self.process.communicate(timeout=PATIENCE)
        finally:
            self.process.terminate()
        assert self.process.returncode == 0


class Host:
    """Node itself, or a page or a worker that starts with an empty cache. It reads its files from `folder`."""

    def __init__(self, driver, kind, folder):
        self.driver, self.kind, self.folder = driver, kind, folder
        self.call("open", kind=kind, folder=str(folder))

    def call(self, scenario, **argument):
        """Arrays pass both ways as tensors."""
        return self.driver.call(id(self), scenario, argument)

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
        self.call("close")
