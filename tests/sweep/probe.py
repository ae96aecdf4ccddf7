"""Actors that start quickly, because they need no torch."""

import os
import signal
import time

from fedro_flwr.cluster.pool import CallFailed


class Probe:
    def prepare(self, threads):
        self.threads = threads

    def describe(self):
        return {**os.environ, "threads": self.threads, "pid": os.getpid()}

    def compute(self, full):
        if (card := os.environ["CUDA_VISIBLE_DEVICES"]) in full:
            raise RuntimeError("CUDA out of memory")
        return card

    def fail(self):
        raise RuntimeError("device-side assert triggered")


class Unusable:
    def prepare(self, threads):
        raise ImportError("No module named 'torch'")


class BlindToGpus(Probe):
    def prepare(self, threads):
        super().prepare(threads)
        return "no driver"


class FullCard0(Probe):
    def prepare(self, threads):
        return "CUDA error: out of memory" if os.environ["CUDA_VISIBLE_DEVICES"] == "0" else None


class CrashesOnCard0(Probe):
    def prepare(self, threads):
        if os.environ["CUDA_VISIBLE_DEVICES"] == "0":
            os.kill(os.getpid(), signal.SIGKILL)


class Stuck:
    def prepare(self, threads):
        time.sleep(600)


def ask(pool, method):
    """The replies of all the actors."""
    replies = []

    def attempt(job):
        try:
            replies.append((yield job.call(method)))
        except CallFailed as failure:
            replies.append(failure)

    pool.wait(until=lambda: len(pool.idle) == pool.placement.actors)
    for _ in range(pool.placement.actors):
        pool.add(attempt)
    pool.wait()
    return replies
