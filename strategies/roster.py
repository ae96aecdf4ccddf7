"""Whom the server waits for, and whom it asks. No wait here outlasts the timeout."""

import random
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Literal, TypeAlias

from fedro_flwr._util.words import listed
from fedro_flwr.errors import TrainingStopped
from fedro_flwr.server.budget import is_enough
from fedro_flwr.server.config import Config
from fedro_flwr.server.metrics import within_limits
from fedro_flwr.server.replies import Replies
from fedro_flwr.strategies.log import Warnings, log
from fedro_flwr.strategies.site_lists import Bans
from fedro_flwr.strategies.sites import Sites

Activity: TypeAlias = Literal["train", "evaluate"]
Connected: TypeAlias = Callable[[], Iterable[object]]  # It returns the connected nodes' ids.

TIMEOUT = 3600.0  # The default timeout in seconds, as in the Message API.
# The first round waits this many seconds at most, and this many after the last node has come.
GATHERING, SETTLING = 300.0, 5.0
LONGEST_REST = 64  # The most rounds for which a silent node is not asked.


class Roster:
    def __init__(self, sites: Sites, bans: Bans) -> None:
        self.sites, self.bans, self._warnings = sites, bans, Warnings()
        self.timeout = TIMEOUT
        self.asked: list[str] = []  # The nodes sampled in this round, resting ones included.
        self.resting: list[str] = []
        self._disconnected = frozenset[str]()  # The named sites that were not there to be sampled.
        self._missing = deque([0], maxlen=50)  # The missing replies of each recent round.
        # For each silent node, its present rest and the round in which that ends.
        self._rests: dict[Activity, dict[str, tuple[int, int]]] = {"train": {}, "evaluate": {}}

    def available(self, connected: Connected) -> list[str]:
        self.bans.refresh()  # A server that waits must see a readmission.
        nodes = [*map(str, connected())]
        expected = self.sites.expected
        self._disconnected = expected and expected - {*map(self.sites.name, nodes)}
        if strangers := self.bans.members - self.sites.listed - {*nodes}:
            for site in strangers - {*map(self.sites.name, nodes)}:
                self._warnings.once(f"{site!r} is banned, but no connected node has that name")
        return [node for node in nodes if node not in self.bans]

    def wait(self, config: Config, connected: Connected, needed: int) -> list[str]:
        """The available nodes, once they are enough for the rule."""
        deadline, said = time.monotonic() + self.timeout, None
        while True:
            nodes = self.available(connected)
            if (count := len({*map(self.sites.name, nodes)})) >= needed:
                return nodes
            need = f"{config} needs {needed} sites, and has {count}"
            need += self._left_out(nodes)
            if (left := deadline - time.monotonic()) <= 0:
                raise TrainingStopped(f"{need}, after waiting {self.timeout:g} s")
            if need != said:
                log.warning("%s; waiting up to %.0f s", said := need, left)
            time.sleep(min(1, left))

    def gather(self, config: Config, connected: Connected, needed: int, awaited: int) -> None:
        """The first few to connect could all be attackers. So the first round waits for the named
        sites, or for as many as the program said, or else until no more have come for a while.
        """
        deadline = time.monotonic() + self.timeout
        nodes, most, grown = self.wait(config, connected, needed), 0, 0.0
        deadline = min(deadline, time.monotonic() + GATHERING)
        size_is_known = self.sites.listed or awaited > max(2, needed)
        while True:
            absent = self._absent(nodes) or len(nodes) < awaited - len(self.bans.members)
            if size_is_known and not absent:
                return
            if len(nodes) > most:
                most, grown = len(nodes), time.monotonic()
                log.info("waiting for more sites; %d are connected%s", most, self._left_out(nodes))
            end = deadline if size_is_known else min(deadline, grown + SETTLING)
            if (left := end - time.monotonic()) <= 0:
                log.info("starting with %d sites%s", len(nodes), self._left_out(nodes))
                return
            time.sleep(min(1, left))
            nodes = self.available(connected)

    def spares(self, config: Config, sampled: Collection[str], nodes: list[str]) -> list[str]:
        """More nodes to train. A sample of just enough would stall whenever one is down."""
        wanted = config.min_clients + min(config.min_clients, max(self._missing) + 1)
        others = [node for node in nodes if node not in sampled]
        return random.sample(others, max(0, min(len(others), wanted - len(sampled))))

    def ask(self, config: Config, activity: Activity, t: int, sampled: Iterable[str]) -> list[str]:
        """The sampled nodes that get a message. A resting node gets none, and counts as silent."""
        self.asked = [node for node in sampled if node not in self.bans]
        resting = {node for node, (_, end) in self._rests[activity].items() if t < end}
        resting &= {*self.asked}
        if activity == "evaluate":
            resting |= self._rests["train"].keys() & self.asked
        elif not is_enough(config, len(self.asked) - len(resting), len(resting)):
            resting = set()  # The round needs the resting nodes too.
        self.resting = [*resting]
        return [node for node in self.asked if node not in resting]

    def identified(self, activity: Activity, t: int, replies: Replies) -> Replies:
        """The replies with their sites' names and weights, and without those of banned sites."""
        self.bans.refresh()
        nodes = {*self.asked, *replies.by_node, *(k for k, _ in replies.failures if k is not None)}
        names = {node: self.sites.name(node) for node in nodes}
        allowed = {node for node in nodes if node not in self.bans} | {None}
        received = [reply for reply in replies.received if reply.node in allowed]
        weights = self.sites.weights({r.node: (names[r.node], r.examples) for r in received})
        replies = Replies(
            [within_limits(replace(reply, weight=weights[reply.node])) for reply in received],
            [failure for failure in replies.failures if failure.node in allowed],
            [node for node in self.asked if node in allowed],
            names,
            self.bans.resolved,
            {*self.resting},
            self._disconnected - {*names.values()} - self.bans.resolved,
        )
        self._note_silences(activity, t, replies)
        return replies

    def _note_silences(self, activity: Activity, t: int, replies: Replies) -> None:
        """Each silence costs a whole timeout, so it doubles the time until the node's next turn."""
        rests = self._rests[activity]
        heard = {*replies.by_node, *(failure.node for failure in replies.failures)}
        for node in {*self.asked} - {*self.resting}:
            rest, _ = rests.pop(node, (1, 0))
            if node not in heard and None not in heard:
                rests[node] = min(2 * rest, LONGEST_REST), t + min(2 * rest, LONGEST_REST)
        self._rests[activity] = {k: x for k, x in rests.items() if t < x[1] + LONGEST_REST}
        if activity == "train":
            self._missing.append(replies.missing)
        self.asked, self.resting = [], []

    def end_rests(self) -> None:
        """End all rests, since they go by the rounds' numbers, which a rollback changes."""
        self._rests = {"train": {}, "evaluate": {}}

    def _absent(self, nodes: list[str]) -> set[str]:
        return {*self.sites.listed} - {*map(self.sites.name, nodes)} - {*self.bans.members}

    def _left_out(self, nodes: list[str]) -> str:
        kinds = {"not connected": self._absent(nodes), "banned": self.bans.members}
        return "".join(f" ({why}: {listed(sorted(x))})" for why, x in kinds.items() if x)
