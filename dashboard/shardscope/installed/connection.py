"""The worker: a process in the engine's Python that runs the functions of `worker/` for us, one at a time."""

import atexit
import json
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from shardscope.core.errors import ShardscopeError
from shardscope.core.numbers import listed
from shardscope.engines.releases import ENGINES, Release, parse_release

COMMAND_VARIABLE = "SHARDSCOPE_ENGINE_PYTHON"
START_SECONDS = 30
STEP_SECONDS = 120
"""Each step of a request may take this long: an import, or a stage of loading."""

Progress = Callable[[str], None]
Step = tuple[str, dict[str, Any]]
"""A step is a function of `worker/`, as 'module.function', and its keywords."""

OFFLINE: tuple[Step, ...] = (("machine.stay_offline", {}),)
"""This set-up runs on the host as it is, with its own GPU if it has one."""


def pretend_machine(engine: str, sm: int) -> tuple[Step, ...]:
    """Return the set-up that imports the engine, and has it believe in GPUs of this compute capability."""
    return ("machine.prepare", {"engine": engine}), (f"{engine}_stand_ins.start", {"sm": sm})


class EngineUnavailable(ShardscopeError):
    """The command gave us no working engine: it is missing or broken, or it hung."""


class WorkerFailure(ShardscopeError):
    """A function of the worker raised, or its process died. The worker goes on."""


@cache
def _sources() -> dict[str, str]:
    files = Path(__file__).with_name("worker").glob("*.py")
    return {file.stem: file.read_text(encoding="utf-8") for file in files}


def _first_line() -> str:
    """Return the worker's start as a line for Python's prompt, since an argument would not survive ssh."""
    program = f"""import sys
sys.path[:] = filter(None, sys.path)
server = sys.modules["shardscope_worker.server"] = type(sys)("shardscope_worker.server")
try:
    exec({_sources()["server"]!a}, vars(server))
except Exception as error:
    sys.exit("Python 3.10 or later is needed: " + repr(error))
server.main()"""
    return f"exec({program!a})"


class _Process:
    """A _Process is the running command, with all that it starts. A socket, unlike a pipe, can time out."""

    def __init__(self, command: str) -> None:
        path = os.path.expanduser(command)
        first, *others = [path] if os.path.exists(path) else shlex.split(command) or [""]
        words = [os.path.expanduser(first), *others, "-u", "-q", "-i"]
        self._socket, theirs = socket.socketpair()
        self._lines, self._errors = self._socket.makefile("rb"), tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self.popen = subprocess.Popen(
                words,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )

    def send(self, line: str) -> None:
        self._socket.settimeout(STEP_SECONDS)
        self._socket.sendall(f"{line}\n".encode())

    def receive(self, seconds: float, wanted: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
        """Return the next wanted message. Other lines, such as a container's banner, are passed over."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._socket.settimeout(left)
            if not (line := self._lines.readline(2**26)):
                raise ConnectionError
            with suppress(ValueError, RecursionError):
                if isinstance(message := json.loads(line), dict) and wanted(message):
                    return message
        raise TimeoutError

    def end(self) -> str:
        """End the command with all that it started, and return the last lines that it printed."""
        family = []
        with suppress(psutil.Error):
            family = psutil.Process(self.popen.pid).children(recursive=True)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # This also ends a worker that our signals cannot reach.
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(1)
        with suppress(OSError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        self.popen.wait()
        with self._socket, self._lines, self._errors:
            self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - 900))
            printed = self._errors.read().decode(errors="replace").replace(">>>", "")
        return " ".join(line.strip() for line in printed.strip().splitlines()[-3:])


class Worker:
    """A worker starts on the first call, stays warm, and starts again after a failure. Any thread may call it."""

    def __init__(self, command: str) -> None:
        self.command = command
        self.remembered: dict[object, Any] = {}
        """The worker's users keep results here that hold until the engine's files change."""
        self._process: _Process | None = None
        self._lock = threading.Lock()
        self._installed: dict[str, list[Any]] = {}

    def releases(self) -> tuple[Release, ...]:
        """Return the engines in that Python, without importing them. If their files changed, it starts afresh."""
        installed = self.call("machine.installed")
        if not installed or (self._installed and installed != self._installed):
            with self._lock:
                self.close()
            self.remembered.clear()
        self._installed = installed
        if not installed:
            raise EngineUnavailable(
                f"{self.command} has neither {listed(ENGINES.values(), 'nor')} installed."
            )
        return tuple(parse_release(f"{name}=={version}") for name, (version, *_) in installed.items())

    def vllm(self) -> Release:
        releases = self.releases()
        if releases[0].engine != "vllm":
            raise ShardscopeError(f"The attached engine is {releases[0].label}, and this needs vLLM.")
        return releases[0]

    def call(
        self,
        function: str,
        arguments: dict[str, Any] | None = None,
        *,
        setup: Sequence[Step] = (),
        keep_imports: bool = False,
        progress: Progress = lambda text: None,
    ) -> Any:
        """Run `function` of `worker/` in a fork of the warm `setup`, and return its result through JSON.

        With `keep_imports`, the warm process then imports what the function did. That must not start CUDA.
        """
        request = {"call": (function, arguments or {}), "setup": setup, "keep_imports": keep_imports}
        with self._lock:
            try:
                answer = self._exchange(json.dumps({**request, "sources": _sources()}), progress)
                if answer.get("in_setup"):
                    raise EngineUnavailable(
                        f"The engine in {self.command} does not start: {answer['failure']}"
                    )
            except BaseException:  # After Ctrl-C too, or the next request would get this one's answer.
                self.close()
                raise
        if "failure" in answer:
            raise WorkerFailure(answer["failure"])
        return answer["result"]

    def close(self) -> str:
        process, self._process = self._process, None
        return process.end() if process else ""

    def _exchange(self, request: str, progress: Progress) -> dict[str, Any]:
        seconds, process = START_SECONDS, self._process
        try:
            if process is None or process.popen.poll() is not None:
                progress("Starting the engine's Python")
                process = self._start()
                process.send(_first_line())
                process.receive(seconds, lambda message: message.get("ready") == "shardscope_worker")
            process.send(request)
            while True:
                seconds = STEP_SECONDS
                answer = process.receive(seconds, {"progress", "result", "failure"}.intersection)
                if "progress" not in answer:
                    return answer
                progress(answer["progress"])
        except TimeoutError:
            what = f"gave no answer within {seconds:g} s, and was stopped"
        except ConnectionError:
            what = "ended without answering"
        printed = self.close()
        hint = f"It printed: {printed}" if printed else "It must start a Python that reads standard input."
        raise EngineUnavailable(f"{self.command} {what}. {hint}")

    def _start(self) -> _Process:
        self.close()
        try:
            self._process = _Process(self.command)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise EngineUnavailable(
                f"Cannot run {self.command!r}: {cause}. Give the Python that has the engine, such as env/bin/python."
            ) from None
        return self._process


_workers: dict[str, Worker] = {}


def worker_for(command: str | os.PathLike[str]) -> Worker:
    """Return the one worker that this process keeps for a path to a Python, or for a command that starts one."""
    if not isinstance(command, str | os.PathLike):
        raise ShardscopeError(
            f"`ask` is the path of a Python, or a command that starts one, not {command!r}."
        )
    return _workers.setdefault(os.fspath(command), Worker(os.fspath(command)))


def operators_worker() -> Worker | None:
    """Return the worker of the page and the live cells, if whoever started them named a command."""
    command = os.environ.get(COMMAND_VARIABLE, "").strip()
    return worker_for(command) if command else None


@atexit.register
def close_workers() -> None:
    for worker in list(_workers.values()):
        worker.close()
