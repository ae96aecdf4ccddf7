"""Actors that start quickly, because they need no torch."""

import os
import time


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
