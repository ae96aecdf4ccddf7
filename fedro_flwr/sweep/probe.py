"""A dry run's second process, which can be stopped in time and whose memory is a cell's own."""

import os
import pickle
import sys
from contextlib import suppress
from importlib import import_module
from subprocess import DEVNULL, PIPE, Popen
from threading import Timer
from typing import Any, NamedTuple, Self

from fedro_flwr._util.words import printable
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Settings

MOST_SECONDS = 45.0  # The time for all measurements together.


class Pace(NamedTuple):
    """Seconds for a round without a test of the model, and for one such test."""

    round: float
    test: float

    def seconds(self, settings: Settings, done: int = 0) -> float:
        return (settings.rounds - done) * (self.round + self.test / settings.execution.eval_every)


class CannotTime(BaseException):
    """Says why, and what to do. It is no Exception, since a downloader would catch it and retry."""


class Probe:
    """Calls the functions of `timing` in a process that may not use the network."""

    def __enter__(self) -> Self:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=env)
        self._timer, self._is_late = Timer(MOST_SECONDS, self._stop), False
        return self

    def __exit__(self, *error: object) -> None:
        self._timer.cancel()
        self._process.kill()
        with suppress(OSError), self._process:  # This closes the pipes, and waits for the end.
            pass

    def start_clock(self) -> None:
        self._timer.start()

    def call(self, name: str, *arguments: Any) -> Any:
        from numba import cloudpickle  # Unlike pickle, it can send a notebook's functions.

        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(cloudpickle.dumps((name, arguments)))
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            why = "the process that timed a few rounds died, perhaps for lack of memory"
            why = f"a few rounds took over {MOST_SECONDS:g} s" if self._is_late else why
            raise CannotTime(f"{why}. The real run shows the time left as it goes") from None
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def _stop(self) -> None:
        self._is_late = True
        self._process.kill()


def serve() -> None:
    # The user's code may print, so the answers get a channel of their own.
    calls, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    timing = import_module("fedro_flwr.sweep.timing")  # Only this process loads torch.
    sys.addaudithook(_refuse_downloads)
    while calls.peek():
        try:
            name, arguments = pickle.load(calls)
            answer = getattr(timing, name)(*arguments)
        except CannotTime as error:
            answer = error
        except UsageError as error:
            answer = UsageError(str(error))
        except Exception as error:
            answer = UsageError(printable(f"a round failed: {type(error).__name__}: {error}"))
        answers.write(pickle.dumps(answer))
        answers.flush()


def _refuse_downloads(event: str, arguments: tuple[Any, ...]) -> None:
    # Only an internet socket has a tuple as its address.
    connects = event == "socket.connect" and isinstance(arguments[1], tuple)
    if connects or event == "socket.getaddrinfo":
        raise CannotTime(
            "the data or the model must be downloaded, and a dry run downloads nothing. "
            "Add data.root=PATH, or download them with a single run of rounds=1"
        )
