"""Long-lived Ray actors that take jobs. Failed jobs are retried, and dead actors replaced."""

import math
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from fedro_flwr._util.words import duration
from fedro_flwr.cluster.connection import connect, nodes
from fedro_flwr.cluster.placement import Placement, place
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Execution

Actor = Any  # A handle to an actor. Ray's own type for it differs between versions.

START_SECONDS = 300.0

_NO_GPU = "Ray sees a GPU that torch cannot use"


class ActorDied(RuntimeError):
    """The process behind a call is gone: it crashed, was killed, or went down with its node."""


class CallFailed(Exception):
    """Raised inside a job whose call has failed. Unless it `is_final`, the job will begin again."""

    def __init__(self, error: BaseException, traceback: str, is_final: bool) -> None:
        is_plain = isinstance(error, UsageError | ActorDied)
        super().__init__(str(error) if is_plain else f"{type(error).__name__}: {error}")
        self.error, self.traceback, self.is_final = error, traceback, is_final


Calls = Generator[Any, Any, None]
"""One attempt at a job. It yields what `Job.call` returns, and is sent that call's result."""


@dataclass
class Job:
    attempt: Callable[["Job"], Calls]
    retried: type[BaseException]  # The errors after which the job may be tried again.
    failures: int = 0  # The job may reset this count once it has saved its progress.
    actor: Actor = None

    def call(self, method: str, *arguments: Any) -> Any:
        """Start a method of the job's actor. The job may do other work before it yields this."""
        return getattr(self.actor, method).remote(*arguments)


class ActorPool:
    """`add` jobs, and `wait` for them. A job has one actor to itself for each attempt.

    An actor is idle only once it has started, so no job waits for one that Ray cannot place.
    """

    def __init__(
        self, kind: type, execution: Execution, jobs: int, warn: Callable[[str], object]
    ) -> None:
        self.placement = place(execution, nodes(), jobs)
        self.idle: list[Actor] = []
        self._kind, self._execution, self._jobs, self._warn = kind, execution, jobs, warn
        self._false_starts, self._any_started = 0, False
        self._patience = monotonic() + START_SECONDS
        self._everyone: list[Actor] = []
        self._starting: dict[ray.ObjectRef, Actor] = {}
        self._waiting = deque[Job]()
        self._calls: dict[ray.ObjectRef, tuple[Job, Calls]] = {}

    @classmethod
    @contextmanager
    def start(
        cls, kind: type, execution: Execution, jobs: int, warn: Callable[[str], object] = print
    ) -> Iterator["ActorPool"]:
        """Start at most `jobs` actors of the class `kind`.

        That class has a method `prepare(threads)`, which returns False if torch can use no GPU.
        """
        with connect(execution.resources.address):
            pool = cls(kind, execution, jobs, warn)
            try:
                pool._start_all()
                yield pool
            finally:
                for _, calls in pool._calls.values():
                    calls.close()
                pool._stop_all()

    def share(self, value: Any) -> Any:
        """Store `value` once, as an argument for many calls."""
        return ray.put(value)

    def add(
        self, attempt: Callable[[Job], Calls], retried: type[BaseException] = ActorDied
    ) -> None:
        self._waiting.append(Job(attempt, retried))

    def wait(
        self, until: Callable[[], object] | None = None, tick: Callable[[], object] = lambda: None
    ) -> None:
        """Work until all jobs are done, or `until` is true. `tick` is called twice a second."""
        while not (until() if until else not self._waiting and not self._calls):
            if self._waiting and self.idle:
                job = self._waiting.popleft()
                job.actor = self.idle.pop()
                self._resume(job, calls := job.attempt(job), partial(next, calls))
                continue
            tick()
            ready, _ = ray.wait([*self._starting, *self._calls], timeout=0.5)
            if not ready:
                self._check_room()
                self._check_start()
            elif ready[0] in self._starting:
                self._admit(ready[0])
            else:
                job, calls = self._calls.pop(ready[0])
                try:
                    self._deliver(ready[0], job, calls)
                except BaseException:
                    calls.close()  # After Ctrl-C, a notebook's traceback would keep the job's lock.
                    raise

    def _resume(self, job: Job, calls: Calls, step: Callable[[], Any]) -> None:
        """Let a job go on to its next call, or to its end."""
        try:
            self._calls[step()] = job, calls
        except StopIteration:
            self.idle.append(job.actor)

    def _deliver(self, call: ray.ObjectRef, job: Job, calls: Calls) -> None:
        try:
            value = ray.get(call)
        except RayTaskError as error:
            self._fail(job, calls, error.cause, _uncoloured(error))
        except RayError as error:
            self._fail(job, calls, ActorDied(_cause_of_death(error)), str(error))
        else:
            self._resume(job, calls, partial(calls.send, value))

    def _fail(self, job: Job, calls: Calls, error: BaseException, traceback: str) -> None:
        # After a CUDA error, every later call in the same process fails too.
        is_tainted = self.placement.gpus and not isinstance(error, UsageError)
        if is_tainted or isinstance(error, ActorDied):
            self._replace(job.actor)
        else:
            self.idle.append(job.actor)
        job.failures += 1
        may_retry = isinstance(error, job.retried) and not isinstance(error, UsageError)
        is_final = not may_retry or job.failures > self._execution.resources.retries
        if not is_final:
            self._waiting.appendleft(job)
        with suppress(StopIteration):
            calls.throw(CallFailed(error, traceback, is_final))

    def _start_all(self) -> None:
        self._remote: Any = ray.remote(**_options(self.placement))(self._kind)
        for _ in range(self.placement.actors):
            self._start()

    def _stop_all(self) -> None:
        self._starting.clear()
        while self._everyone:
            ray.kill(self._everyone.pop())

    def _start(self) -> None:
        actor = self._remote.remote()
        self._everyone.append(actor)
        self._starting[actor.prepare.remote(self.placement.threads)] = actor

    def _replace(self, actor: Actor) -> None:
        ray.kill(actor)
        self._everyone.remove(actor)
        self._start()

    def _admit(self, started: ray.ObjectRef) -> None:
        actor = self._starting.pop(started)
        try:
            has_gpu = ray.get(started)
        except RayError as error:
            self._false_starts += 1
            if self._false_starts > self._execution.resources.retries * self.placement.actors:
                cause = str(error).strip().splitlines()[-1]
                raise UsageError(
                    f"Ray's actors cannot start; is fedro-flwr installed on every node? {cause}"
                ) from error
            self._replace(actor)
        else:
            if self.placement.gpus and has_gpu is False and not self._any_started:
                self._do_without_gpus()
            else:
                self._false_starts, self._any_started = 0, True
                self.idle.append(actor)

    def _do_without_gpus(self) -> None:
        """Ray counts the devices that it finds, though torch may lack CUDA or a driver for them."""
        execution = replace(self._execution, resources=replace(self._execution.resources, gpus=0))
        if execution.device == "cuda":
            raise UsageError(f"{_NO_GPU}; use device=cpu, or install a torch that suits the GPU")
        self._stop_all()
        self.placement = place(execution, nodes(), self._jobs)
        self._warn(f"{_NO_GPU}, so the work goes to {self.placement}")
        self._start_all()

    def _check_room(self) -> None:
        if not self._calls and not self.idle and not self.placement.room(nodes()):
            raise UsageError(
                "the cluster has lost every node that could hold an actor; "
                "when one is back, the same command resumes"
            )

    def _check_start(self) -> None:
        """A shared cluster may be busy for hours, so there we go on waiting."""
        if self._any_started or monotonic() < self._patience:
            return
        stalled = f"no actor of Ray's has started in {duration(START_SECONDS)}"
        if not self._execution.resources.address:
            raise UsageError(f"{stalled}; its logs are under ray/session_latest in TMPDIR")
        self._warn(f"{stalled}; waiting, since the cluster may be busy")
        self._patience = math.inf


def _options(placement: Placement) -> dict[str, Any]:
    # Libraries read these variables on import, so they are set before the actor's process starts.
    libraries = ("OMP", "MKL", "OPENBLAS")
    variables = {f"{library}_NUM_THREADS": str(placement.threads) for library in libraries}
    variables |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    if not placement.gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    amounts = {"num_cpus": placement.cpus, "num_gpus": placement.gpus}
    return amounts | {"runtime_env": {"env_vars": variables}}


def _uncoloured(error: RayError) -> str:
    return re.sub(r"\x1b\[\d+m", "", str(error))


def _cause_of_death(error: RayError) -> str:
    text = str(error).lower()
    if "node has died" in text or "node died" in text:
        return "its node was lost"
    if "running low on memory" in text:
        return "its process was killed because the node ran low on memory"
    return "its process died: it crashed, ran out of memory or was killed"
