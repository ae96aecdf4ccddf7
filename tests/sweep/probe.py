"""Actors that start quickly, because they need no torch."""

import os
import time

from fedro_flwr.cluster.pool import CallFailed


class Probe:
    def prepare(self, threads):
        self.threads = threads

    def describe(self):
        return {**os.environ, "threads": self.threads, "pid": os.getpid()}

    def fail(self):
        raise RuntimeError("device-side assert triggered")


class Unusable:
    def prepare(self, threads):
        raise ImportError("No module named 'torch'")


class BlindToGpus(Probe):
    def prepare(self, threads):
        super().prepare(threads)
        return False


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
