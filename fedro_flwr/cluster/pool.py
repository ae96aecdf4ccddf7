"""Long-lived Ray actors that take jobs. Failed jobs are retried, and dead actors replaced."""

import math
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic, sleep
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from fedro_flwr._util.words import duration
from fedro_flwr.cluster.cards import Card, Cards, may_be_to_blame
from fedro_flwr.cluster.connection import connect, heed_sigterm, nodes
from fedro_flwr.cluster.placement import Placement, place
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Execution

START_SECONDS = 300.0
SIGNAL_SECONDS = 1.0  # How much later than an actor this process may get a scheduler's SIGTERM.


class ActorDied(RuntimeError):
    """The process behind a call is gone: it crashed, was killed, or went down with its node."""


class CallFailed(Exception):
    """Raised inside a job whose call has failed. Unless it `is_final`, the job will begin again."""

    def __init__(self, error: BaseException, traceback: str) -> None:
        is_plain = isinstance(error, UsageError | ActorDied)
        super().__init__(str(error) if is_plain else f"{type(error).__name__}: {error}")
        self.error, self.traceback, self.is_final = error, traceback, False
        self.cause = str(self).strip().partition("\n")[0]


Calls = Generator[Any, Any, None]
"""One attempt at a job. It yields what `Job.call` returns, and is sent that call's result."""


@dataclass(eq=False)
class Actor:
    handle: Any
    cpus: float  # The CPUs that Ray has reserved for the actor.
    card: Card | None = None


@dataclass(eq=False)
class Job:
    attempt: Callable[["Job"], Calls]
    retried: type[BaseException]  # The errors after which the job may be tried again.
    failures: int = 0  # The job may reset this count once it has saved its progress.
    actor: Actor = field(init=False)
    failed_on: dict[Card, str] = field(default_factory=dict)  # The cause for each suspect card.
    needs_another_card: bool = False

    def call(self, method: str, *arguments: Any) -> Any:
        """Start a method of the job's actor. The job may do other work before it yields this."""
        return getattr(self.actor.handle, method).remote(*arguments)


class ActorPool:
    """`add` jobs, and `wait` for them. A job has one actor to itself for each attempt.

    An actor is idle only once it has started, so no job waits for one that Ray cannot place.
    An actor on a bad card stays alive without work, so that Ray puts its successor elsewhere.
    """

    def __init__(
        self, kind: type, execution: Execution, jobs: int, warn: Callable[[str], object]
    ) -> None:
        self.placement = place(execution, nodes(), jobs)
        self.idle: list[Actor] = []
        self._kind, self._execution, self._jobs, self._warn = kind, execution, jobs, warn
        self._false_starts, self._any_started = 0, False
        self._patience = monotonic() + START_SECONDS
        self._cards, self._reported = Cards(self.placement.gpus), set[Card]()
        self._last_death = -math.inf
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

        That class has a method `prepare(threads)`, which returns why its GPU is unusable, or None.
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
            if job := self._assign():
                self._resume(job, calls := job.attempt(job), partial(next, calls))
                continue
            tick()
            ready, _ = ray.wait([*self._starting, *self._calls], timeout=0.5)
            if not ready:
                self._check_room()
                self._check_cards()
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

    def _assign(self) -> Job | None:
        """Give an idle actor to the first job that can use one."""
        has_room = self.idle and len(self._calls) < self.placement.actors
        for job in self._waiting if has_room else ():
            for actor in reversed(self.idle):
                if not job.needs_another_card or actor.card not in job.failed_on:
                    self._waiting.remove(job)
                    self.idle.remove(actor)
                    job.actor = actor
                    return job
        return None

    def _resume(self, job: Job, calls: Calls, step: Callable[[], Any]) -> bool:
        """Let a job go on to its next call, or to its end. Returns whether it has ended."""
        try:
            self._calls[step()] = job, calls
        except StopIteration:
            self.idle.append(job.actor)
            return True
        return False

    def _get(self, call: ray.ObjectRef) -> Any:
        try:
            return ray.get(call)
        except RayTaskError as error:
            raise CallFailed(error.cause, _uncoloured(error)) from None
        except RayError as error:
            # If the whole job is being stopped, the interruption comes now, and nothing has failed.
            if monotonic() > self._last_death + SIGNAL_SECONDS:
                sleep(SIGNAL_SECONDS)
            self._last_death = monotonic()
            raise CallFailed(ActorDied(_cause_of_death(error)), str(error)) from None

    def _deliver(self, call: ray.ObjectRef, job: Job, calls: Calls) -> None:
        try:
            value = self._get(call)
        except CallFailed as failure:
            self._fail(job, calls, failure)
            return
        if self._resume(job, calls, partial(calls.send, value)) and job.actor.card:
            self._cards.finished(job.actor.card, job.failed_on)
            blamed = self._cards.bad.keys() & job.failed_on
            for actor in [each for each in self.idle if each.card in blamed]:
                self.idle.remove(actor)
                self._replace(actor)
            self._report_cards()

    def _fail(self, job: Job, calls: Calls, failure: CallFailed) -> None:
        error, card = failure.error, job.actor.card
        job.needs_another_card = False
        if card and may_be_to_blame(str(failure)):
            job.failed_on[card] = failure.cause
            job.needs_another_card = self._cards.any_besides(job.failed_on)
            failure.args = (f"on {card.name}: {failure}",)
        # After a CUDA error, every later call in the same process fails too.
        is_tainted = card and (card in job.failed_on or not isinstance(error, UsageError))
        if is_tainted or isinstance(error, ActorDied):
            self._replace(job.actor)
        else:
            self.idle.append(job.actor)
        if not job.needs_another_card:
            job.failures += 1
            may_retry = isinstance(error, job.retried) and not isinstance(error, UsageError)
            failure.is_final = not may_retry or job.failures > self._execution.resources.retries
        if not failure.is_final:
            self._waiting.appendleft(job)
        with suppress(StopIteration):
            calls.throw(failure)

    def _start_all(self) -> None:
        free, cap = ray.available_resources().get("GPU", 0), self._execution.resources.max_gpus
        gpus = self.placement.spread(nodes(), min(free, cap or free))
        self._remote: Any = ray.remote(num_gpus=gpus, **_options(self.placement))(self._kind)
        for _ in range(self.placement.actors):
            self._start(self.placement.cpus)

    def _stop_all(self) -> None:
        self._starting.clear()
        while self._everyone:
            ray.kill(self._everyone.pop().handle)

    def _start(self, cpus: float) -> None:
        actor = Actor(self._remote.options(num_cpus=cpus).remote(), cpus)
        self._everyone.append(actor)
        actor.handle.__ray_call__.remote(heed_sigterm)
        if self.placement.gpus:  # The card is asked for first, since it may crash `prepare`.
            self._starting[actor.handle.__ray_call__.remote(Card.of)] = actor
        else:
            self._prepare(actor)

    def _prepare(self, actor: Actor) -> None:
        self._starting[actor.handle.prepare.remote(self.placement.threads)] = actor

    def _replace(self, actor: Actor) -> None:
        ray.kill(actor.handle)
        self._everyone.remove(actor)
        self._start(actor.cpus)

    def _admit(self, started: ray.ObjectRef) -> None:
        actor = self._starting.pop(started)
        try:
            reply = self._get(started)
        except CallFailed as failure:
            self._false_start(actor, failure)
            return
        if isinstance(reply, Card):
            actor.card = reply
        elif reply and actor.card:
            self._cards.bad.setdefault(actor.card, reply)
        if actor.card in self._cards.bad:
            self._start(cpus=0)  # The successor uses the CPUs that this actor leaves idle.
        elif isinstance(reply, Card):
            self._prepare(actor)
        else:
            self._false_starts, self._any_started = 0, True
            self.idle.append(actor)
        self._report_cards()

    def _false_start(self, actor: Actor, failure: CallFailed) -> None:
        if actor.card and may_be_to_blame(str(failure)):
            self._cards.strike(actor.card, failure.cause)
        else:
            self._false_starts += 1
        if self._false_starts > self._execution.resources.retries * self.placement.actors:
            cause = failure.traceback.strip().splitlines()[-1]
            raise UsageError(
                f"Ray's actors cannot start; is fedro-flwr installed on every node? {cause}"
            ) from failure
        self._replace(actor)

    def _report_cards(self) -> None:
        """Until an actor has started, all cards may yet prove bad, which takes one line to say."""
        for card, cause in self._cards.bad.items() if self._any_started else ():
            if card not in self._reported:
                self._reported.add(card)
                self._warn(f"{card.name} gets no more work: {cause}")

    def _check_cards(self) -> None:
        """When nothing runs, find a card for the jobs that wait, or do without."""
        if self._calls or not self.placement.gpus:
            return
        if not self.idle and self._cards.bad and not self._cards.any_besides():
            self._do_without_gpus()
        for job in (job for job in self._waiting if job.needs_another_card):
            job.needs_another_card = self._cards.any_besides(job.failed_on)
            if job.needs_another_card and not self._starting:
                self._start(cpus=0)  # All actors are idle, on cards where the job has failed.

    def _do_without_gpus(self) -> None:
        """Ray counts the devices that it finds, though torch may lack CUDA or a driver for them."""
        card, cause = next(iter(self._cards.bad.items()))
        why = f"Ray sees only GPUs that torch cannot use ({card.name}: {cause})"
        if self._any_started:
            raise UsageError(f"{why}; when one works again, the same command resumes")
        if self._execution.device == "cuda":
            raise UsageError(f"{why}; use device=cpu, free a GPU, or install a torch that suits it")
        self._stop_all()
        self._cards.bad.clear()
        resources = replace(self._execution.resources, gpus=0)
        self.placement = place(replace(self._execution, resources=resources), nodes(), self._jobs)
        self._warn(f"{why}, so the work goes to {self.placement}")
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
    return {"runtime_env": {"env_vars": variables}}


def _uncoloured(error: RayError) -> str:
    return re.sub(r"\x1b\[\d+m", "", str(error))


def _cause_of_death(error: RayError) -> str:
    text = str(error).lower()
    if "node has died" in text or "node died" in text:
        return "its node was lost"
    if "running low on memory" in text:
        return "its process was killed because the node ran low on memory"
    return "its process died: it crashed, ran out of memory or was killed"
