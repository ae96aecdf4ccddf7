"""The exams: rules in many named cases, each measured from an oracle that knows who attacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import pandas as pd

from fedro_flwr._util.words import count
from fedro_flwr.aggregators.registry import RULES
from fedro_flwr.attacks.registry import FAULTS
from fedro_flwr.reporting.frame import by_seed, cells_frame, groups, runs_frame, varying
from fedro_flwr.reporting.labels import NOT_TAKEN
from fedro_flwr.reporting.layout import Grid, arrange
from fedro_flwr.reporting.statistics import plus_minus
from fedro_flwr.reporting.table import Entry, Table, with_best
from fedro_flwr.settings import NO_ATTACK, ReportOptions
from fedro_flwr.settings.metrics import (
    BACKDOOR_ROUNDS,
    FALSE_POSITIVE_RATE,
    LONE_ACCURACY,
    LONE_RECALL,
    SUCCESS_AT_STOP,
    TRUE_POSITIVE_RATE,
    Metric,
)
from fedro_flwr.store.identity import differences
from fedro_flwr.store.reading import Run

CLOSE = 0.01  # One point of accuracy or of R².

_RULE_KEYS = "strategy", "pre", "fhat", "missing", "weights"
_CLIENT_KEYS = "partition", "n", "f", "alpha", "sample", "sizes", "examples", "lone_class"
_FAULT_NAMES = {NO_ATTACK.name: "no fault", "silent": "outage"}
_PHRASES = {
    "attack_noise": "noise {}",
    "attack_period": "on and off for {}",
    "attack_start": "from round {}",
    "attack_stop": "until round {}",
    "attack_rename": "new ids after {}",
    "attack_claim": "claiming {} times the size",
    "sizes": "{} sizes",
    "availability": "availability {}",
}

Line = dict[str, Entry]  # A line of a summary, by column.


class Result(NamedTuple):
    """How one rule did in one case. Each Series has a value for each seed."""

    case: str
    own: pd.Series
    oracle: pd.Series
    sign: int  # It is 1 if more is better, and -1 if less is.

    @property
    def behind(self) -> pd.Series:
        return self.sign * (self.oracle - self.own)

    @property
    def gap(self) -> float:
        """The mean distance behind the oracle. It is NaN unless every seed has its oracle."""
        return float(self.behind.mean(skipna=False))


@dataclass
class Exam(ABC):
    """A table of cases against rules, and a summary of that table with a line for each rule."""

    runs: Sequence[Run]
    metric: Metric
    options: ReportOptions

    title: ClassVar[str]
    note: ClassVar[str]
    columns: ClassVar[tuple[str, ...]]  # The summary's columns. Empty ones are left out.

    @abstractmethod
    def _cases(self) -> tuple[pd.DataFrame, list[str], list[str]]:
        """The runs in order of their cases, the keys that define a case, and each run's case."""

    @abstractmethod
    def _line(self, cells: pd.DataFrame, cases: int) -> Line:
        """One rule's line in the summary, given its cells and the exam's number of cases."""

    def grid(self) -> Grid:
        """The cases go down, with their names in the column `attack`, and the rules go across."""
        frame, keys, names = self._cases()
        # A case's name states its keys, so no title or note must state them again.
        named = dict.fromkeys(keys, pd.Categorical([NOT_TAKEN] * len(frame)))
        named["attack"] = pd.Categorical(names, [*dict.fromkeys(names)], ordered=True)
        rule = ("strategy", *(key for key in frame if key.startswith("strategy.")))
        return arrange(cells_frame(frame.assign(**named), self.metric), ("attack",), rule)

    def summary(self, grid: Grid) -> Table:
        lines = [*self._lines(grid)]
        columns = ["rule", *(c for c in self.columns if any(c in line for line in lines))]
        entries = pd.DataFrame(lines, columns=columns, dtype=object).fillna(Entry(""))
        sheet = entries.map(lambda entry: entry.fields.get("", entry.text or None))
        table = Table.of_text(grid.titled(self.title), sheet, notes=[self.note], names_parts=True)
        return replace(table, entries=entries.apply(with_best), plus_minus=self.options.plus_minus)

    def _lines(self, grid: Grid) -> Iterator[Line]:
        rivals = grid.having(lambda run: not _is_oracle(run)).cells.dropna(subset="mean")
        for rule, cells in groups(rivals, grid.columns):
            name = " ".join(filter(None, rule.values()))
            yield {"rule": Entry(name)} | self._line(cells, len(grid.down))

    def _results(self, cells: pd.DataFrame, metric: Metric) -> list[Result]:
        oracles, found = [*filter(_is_oracle, self.runs)], []
        for case, runs in zip(cells.attack, cells.runs, strict=True):
            if len(own := by_seed(runs, metric).dropna()):
                oracle = _matching(runs, oracles, metric, _is_oracle_of)
                found.append(Result(case, own, oracle, metric.sign))
        return found

    def _most_behind(self, results: Sequence[Result], column: str, case_column: str) -> Line:
        if not (known := _with_gaps(results)):
            return {}
        worst = max(known, key=lambda result: result.gap)
        return {column: self._entry(worst.behind, -1), case_column: Entry(worst.case)}

    def _entry(self, seeds: pd.Series, sign: int) -> Entry:
        """The mean over seeds. `sign` is 1 if more is better, and -1 if less is."""
        if pd.isna(mean := seeds.mean(skipna=False)):
            return Entry("")
        number = "z.2f" if self.metric.percent else "z.4g"
        detail = plus_minus(seeds, self.options.plus_minus, self.metric.percent)
        fields = {"": round(mean, 4)}
        return Entry(f"{mean:{number}}", detail, fields=fields, merit=sign * mean, by_seed=seeds)

    def _frame(self, runs: Sequence[Run], **default_names: str) -> pd.DataFrame:
        names = default_names | (self.options.names or {})
        return runs_frame(runs, replace(self.options, names=names))


class Gauntlet(Exam):
    """Rules against attacks, beside the oracle and a server that trains alone."""

    title = "The gauntlet"
    note = "Each gap is measured from the oracle with the same seeds and rounds of attack."
    columns = "no attack", "worst case", "under", "most behind", "at", "attacks"

    def _cases(self) -> tuple[pd.DataFrame, list[str], list[str]]:
        return _by_attack(self._frame([*filter(_is_contender, self.runs)]))

    def _line(self, cells: pd.DataFrame, cases: int) -> Line:
        results = self._results(cells, self.metric)
        line = self._scores(results) | self._most_behind(results, "most behind", "at")
        line["under"] = Entry(_worst(results).case)
        return _counted(line, "attacks", len(results), cases)

    def _lines(self, grid: Grid) -> Iterator[Line]:
        if results := _with_gaps(self._results(grid.cells, self.metric)):
            oracle = self._scores([each._replace(own=each.oracle) for each in results])
            yield {"rule": Entry("oracle")} | _unranked(oracle)
        yield from super()._lines(grid)
        for runs in grid.cells.dropna(subset="mean").runs.head(1):
            alone = _matching(runs, [*filter(_is_alone, self.runs)], self.metric, _is_alone_of)
            if alone.notna().all():
                score = self._entry(alone, self.metric.sign)
                line = {"rule": Entry("the server alone"), "no attack": score, "worst case": score}
                # Attacks do not reach a server that trains alone, so its line names no case.
                as_alone = [each._replace(case="", own=alone) for each in results]
                yield line | self._most_behind(as_alone, "most behind", "at")

    def _scores(self, results: Sequence[Result]) -> Line:
        """The scores in the worst case, and in the first case without attack."""
        line = {"worst case": self._entry(_worst(results).own, self.metric.sign)}
        if calm := [each for each in results if each.case == NO_ATTACK.name]:
            line["no attack"] = self._entry(calm[0].own, self.metric.sign)
        return line


class Faults(Exam):
    """Rules in small federations with ordinary faults, beside FedAvg over the working sites."""

    title = "Ordinary faults"
    note = (
        "How far each rule falls behind FedAvg over the working sites, with the same seeds, in its "
        "worst case of each kind."
    )
    columns = "no fault", "at", "one broken site", "under", "lone class's recall", "with", "cases"

    def _cases(self) -> tuple[pd.DataFrame, list[str], list[str]]:
        weights = {
            run.settings["weights"] for run in self.runs if run.settings["strategy"] == "mean"
        }
        runs = [run for run in self.runs if not _is_oracle(run)]
        frame = self._frame(runs, mean="FedAvg" if weights <= {"size"} else "mean")
        variants = sorted(key for key in frame if key.startswith("attack") and key != "attack")
        keys = ["lone_class", "availability", "sizes", "n", "attack", *variants]
        frame = frame.sort_values(keys, ascending=[key != "availability" for key in keys])
        by_lone = frame.groupby("lone_class", observed=True)
        usual = {lone: part[["availability", "sizes", *variants]].mode() for lone, part in by_lone}

        def name(row: Mapping[str, str]) -> str:
            words = _unusual(row, usual[row["lone_class"]])
            if row["lone_class"] != "null":
                words.append(f"lone class {row['lone_class']}")
            if (fault := row["attack"]) != NO_ATTACK.name or not words:
                words.insert(0, _FAULT_NAMES.get(fault, fault.replace("_", " ")))
            return ", ".join([count(int(row["n"]), "site"), *words])

        return frame, keys, [*map(name, frame.to_dict("records"))]

    def _line(self, cells: pd.DataFrame, cases: int) -> Line:
        calm = cells.run.map(lambda run: run.is_calm)
        sound, broken = (self._results(cells[kind], self.metric) for kind in (calm, ~calm))
        line = self._most_behind(sound, "no fault", "at")
        line |= self._most_behind(broken, "one broken site", "under")
        line |= self._most_behind(self._results(cells, LONE_RECALL), "lone class's recall", "with")
        return _counted(line, "cases", len(_with_gaps(sound + broken)), cases)


class Honest(Exam):
    """Rules in federations of many kinds in which every site is honest, beside FedAvg."""

    title = "Honest sites"
    note = (
        "How far each rule falls behind FedAvg, with the same seeds. An unusual site is scored on "
        "its own class or images."
    )
    columns = "within a point", "worst case", "at", "unusual site", "with", "cases"

    def _cases(self) -> tuple[pd.DataFrame, list[str], list[str]]:
        frame = self._frame(self.runs, oracle="FedAvg")
        other_keys = *_RULE_KEYS, "seed", "validation_size", "evaluate"
        keys = [key for key in varying(frame) if key.partition(".")[0] not in other_keys]
        usual = {key: frame[key].mode()[0] for key in keys if key != "n"}

        def name(run: Run, row: Mapping[str, str]) -> str:
            words = [f"{k}={row[k]}" for k in usual if k in run.settings and row[k] != usual[k]]
            return " ".join([count(run.settings["n"], "site") + "," * bool(words), *words])

        frame = frame.assign(case=[*map(name, frame.run, frame.to_dict("records"))])
        frame = frame.sort_values("case", kind="stable")
        return frame, [*keys, "lr"], [*frame.case]

    def _line(self, cells: pd.DataFrame, cases: int) -> Line:
        results = _with_gaps(self._results(cells, self.metric))
        lone = self._results(cells, LONE_RECALL) + self._results(cells, LONE_ACCURACY)
        close = sum(result.gap <= CLOSE * self.metric.scale for result in results)
        line = {"within a point": Entry(f"{close} of {len(results)}")}
        line |= self._most_behind(results, "worst case", "at")
        line |= self._most_behind(lone, "unusual site", "with")
        return _counted(line, "cases", len(results), cases)


class Backdoors(Exam):
    """Rules against backdoors that stop before the end, beside an oracle that never learns them."""

    title = "Backdoors"
    note = (
        "Success is the highest in percent as an attack stops, and lasts is the most rounds that "
        "it then stays above half. Caught and false alarms are the percent of the attackers' and "
        "of the honest replies that the rule turns down. These and the score are means over the "
        "attacks."
    )
    columns = "score", "success", "under", "lasts", "caught", "false alarms", "attacks"

    def _cases(self) -> tuple[pd.DataFrame, list[str], list[str]]:
        return _by_attack(self._frame(self.runs))

    def _line(self, cells: pd.DataFrame, cases: int) -> Line:
        line, results = {}, self._results(cells, self.metric)
        means = {
            "score": self.metric,
            "caught": TRUE_POSITIVE_RATE,
            "false alarms": FALSE_POSITIVE_RATE,
        }
        for column, metric in means.items():
            if found := [each.own for each in self._results(cells, metric)]:
                seeds = pd.concat(found, axis=1).mean(axis=1, skipna=False)
                line[column] = replace(self, metric=metric)._entry(seeds, metric.sign)
        for column, metric in (("lasts", BACKDOOR_ROUNDS), ("success", SUCCESS_AT_STOP)):
            if attacked := self._results(cells, metric):
                worst = _worst(attacked)
                line[column] = replace(self, metric=metric)._entry(worst.own, metric.sign)
                line["under"] = Entry(worst.case)
        return _counted(line, "attacks", len(results), cases)

    def _lines(self, grid: Grid) -> Iterator[Line]:
        if len(oracle := grid.having(_is_oracle).cells.dropna(subset="mean")):
            yield {"rule": Entry("oracle")} | _unranked(self._line(oracle, len(grid.down)))
        yield from super()._lines(grid)


def find_exam(runs: Sequence[Run], metric: Metric, options: ReportOptions) -> Exam | None:
    """The exam that the runs have taken, unless the user has chosen a layout."""
    if options.axes or not any(map(_is_oracle, runs)) or not any(map(_is_contender, runs)):
        return None
    if not any(run.settings["f"] for run in runs):
        return Honest(runs, metric, options)
    ended = [run for run in runs if run.has_result and not run.is_calm]
    if ended and all(run.measured(SUCCESS_AT_STOP.name) is not None for run in ended):
        return Backdoors(runs, metric, options)
    attacks = {run.settings["attack"] for run in runs}
    only_faults = attacks & FAULTS and attacks <= {*FAULTS, *_FAULT_NAMES}
    return (Faults if only_faults else Gauntlet)(runs, metric, options)


def _by_attack(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The cases of an exam in which each attack, and each variant of one, is a case."""
    variants = [key for key in frame if key.startswith("attack") and key != "attack"]
    frame = frame.sort_values(["attack", *variants])
    usual = frame[frame.attack != NO_ATTACK.name][variants].mode()

    def name(row: Mapping[str, str]) -> str:
        words = [] if row["attack"] == NO_ATTACK.name else _unusual(row, usual)
        return ", ".join([row["attack"], *words])

    return frame, variants, [*map(name, frame.to_dict("records"))]


def _unusual(row: Mapping[str, str], usual: pd.DataFrame) -> list[str]:
    """A phrase for each setting in which the row differs from the first row of `usual`."""
    keys = (key for key in usual if row[key] and row[key] != usual[key].iloc[0])
    return [_PHRASES.get(key, f"{key}={{}}").format(row[key]) for key in keys]


def _worst(results: Sequence[Result]) -> Result:
    return min(results, key=lambda result: result.sign * result.own.mean())


def _with_gaps(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if not pd.isna(result.gap)]


def _counted(line: Line, column: str, done: int, cases: int) -> Line:
    """A rule that lacks a case cannot be marked as the best, since that case may be its worst."""
    return (line if done == cases else _unranked(line)) | {column: Entry(f"{done} of {cases}")}


def _unranked(line: Line) -> Line:
    return {column: replace(entry, merit=None) for column, entry in line.items()}


def _matching(
    own: Sequence[Run], others: Sequence[Run], metric: Metric, fits: Callable[[Run, Run], bool]
) -> pd.Series:
    """By seed, the result of the run that fits each of `own`. Equal weights are preferred."""
    found = {}
    for run in (run for run in own if run.measured(metric.name) is not None):
        seed, weights = run.settings["seed"], run.settings["weights"]
        twins = [each for each in others if each.settings["seed"] == seed and fits(run, each)]
        twin = max(twins, key=lambda each: each.settings["weights"] == weights, default=None)
        found[seed] = twin and twin.measured(metric.name)
    return metric.scale * pd.Series(found, dtype=float)


def _is_oracle_of(run: Run, oracle: Run) -> bool:
    """The oracle is affected by when the attack is on, and by nothing else about the attack."""
    idle = *_RULE_KEYS, "attack", "attack_noise", "attack_rename", "attack_claim"
    return run.is_calm == oracle.is_calm and not differences(run.settings, oracle.settings, idle)


def _is_alone_of(run: Run, alone: Run) -> bool:
    idle = *_RULE_KEYS, *_CLIENT_KEYS, "attack", *_PHRASES
    return not differences(run.settings, alone.settings, idle)


def _is_oracle(run: Run) -> bool:
    return bool((rule := RULES.get(run.settings["strategy"])) and rule.needs_truth)


def _is_alone(run: Run) -> bool:
    return (run.settings["partition"], run.settings["n"]) == ("validation", 1)


def _is_contender(run: Run) -> bool:
    return not _is_oracle(run) and not _is_alone(run)
