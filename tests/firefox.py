"""Drives a stock Firefox by its Marionette protocol. Playwright needs a build of its own."""

import contextlib
import json
import shutil
import socket
import subprocess
import time

import pytest


def until(condition, seconds=90):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "timed out"
        time.sleep(0.05)
    return value


class Firefox(contextlib.ExitStack):
    """Downloads go into `profile`."""

    def __init__(self, profile):
        super().__init__()
        self.profile = profile

    def __enter__(self):
        if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
            pytest.skip("Firefox is not installed")
        settings = {
            "marionette.port": 0,
            "browser.download.folderList": 2,
            "browser.download.dir": str(self.profile),
        }
        lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in settings.items())
        self.profile.mkdir()
        (self.profile / "user.js").write_text("".join(lines))
        command = [program, "--headless", "--marionette", "--no-remote", "--profile", self.profile]
        self.callback(self.enter_context(subprocess.Popen(command)).terminate)
        note = self.profile / "MarionetteActivePort"
        port = int(until(lambda: note.exists() and note.read_text()))
        connection = self.enter_context(socket.create_connection(("127.0.0.1", port), 90))
        self._stream = self.enter_context(connection.makefile("rwb"))
        self._receive()
        self.send("NewSession")
        return self

    def _receive(self):
        length = b""
        while (digit := self._stream.read(1)).isdigit():
            length += digit
        return json.loads(self._stream.read(int(length)))

    def send(self, command, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        *_, error, reply = self._receive()
        assert error is None
        return reply and reply.get("value")

    def run(self, script):
        return self.send("ExecuteScript", script=script, args=[])

    def click(self, selector):
        (element,) = self.send("FindElement", using="css selector", value=selector).values()
        self.send("ElementClick", id=element)
