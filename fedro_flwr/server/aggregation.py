"""Putting a round's usable replies before a rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedro_flwr._util.draws import generator
from fedro_flwr._util.flat import layers
from fedro_flwr._util.trees import Tree, as_array
from fedro_flwr.aggregators.contract import Chain, Context, NoResult, no_loss
from fedro_flwr.aggregators.engine.source import NotFiniteError, Source
from fedro_flwr.aggregators.rows import Outcome, Rows
from fedro_flwr.server.budget import NoSafeResult
from fedro_flwr.server.config import Config
from fedro_flwr.server.model import Arrays, Received, ServerModel
from fedro_flwr.server.state import State
from fedro_flwr.server.validation import Validation


@dataclass(frozen=True)
class Aggregation:
    """What one round's applications of a rule have in common."""

    config: Config
    t: int
    fhat: int
    sites: Sequence[str]
    weights: Sequence[float]
    models: Sequence[Received]
    servers_own: Received | None  # The server's own trained model, for a rule that needs one.
    validation: Validation | None
    checked: bool  # Whether the round will be undone if it does harm.

    @staticmethod
    def of(
        config: Config,
        state: State,
        fhat: int,
        sites: Sequence[str],
        weights: Sequence[float],
        models: Sequence[Received],
    ) -> "Aggregation":
        own = _train_on_server(config, state) if config.rule.rule.needs_server_update else None
        loss = Validation(config.validation_loss) if config.validation_loss else None
        t, checked = state.round + 1, state.check.works or loss is not None
        return Aggregation(config, t, fhat, sites, weights, models, own, loss, checked)

    def apply(
        self,
        rule: Chain,
        model: ServerModel,
        settled: Arrays,
        loss: Callable[[np.ndarray], float] = no_loss,
        states: list[Tree] | None = None,
        source: Source | None = None,
    ) -> tuple[Outcome, list[Tree] | None]:
        """Equation 3 of the paper: w + A({w_k - w}), where no w_k moves what is `settled`."""
        if not model.floats:
            return Outcome(np.empty(0), shares=None), states
        source = source or model.source(self.models, settled)
        context = Context[Tree](
            self.fhat,
            generator(self.config.seed, "rule", self.t),
            self.t,
            loss,
            server_model=self.servers_own
            and model.source([self.servers_own], settled).mix(np.eye(1, 2))[0],
            layers=layers(model.arrays.values()),
            declared=self.config.weights == "declared",
            vouched=self.config.vouched,
            checked=self.checked,
        )
        try:
            return rule(
                Rows.of(source, self.sites, self.weights, self.config.explain), context, states
            )
        except NoResult as reason:
            raise NoSafeResult(str(reason)) from None
        except (NotFiniteError, np.linalg.LinAlgError):
            if (name := model.broken(apart_from=settled)) is not None:
                raise NoSafeResult(f"array {name!r} of the server's model is not finite") from None
            raise NoSafeResult("the rule overflowed") from None

    def loss(
        self, part: ServerModel, rest: Arrays, settled: Arrays
    ) -> Callable[[np.ndarray], float]:
        """A function from a rule's vector to the validation loss of the whole model."""
        if (of_arrays := self.validation) is None:
            return no_loss
        return lambda flat: of_arrays(list((rest | part.unflatten(flat, settled)).values()))


def _train_on_server(config: Config, state: State) -> Received:
    assert config.server_update is not None
    model = ServerModel(state.model)
    try:
        trained = config.server_update(state.round + 1, [w.copy() for w in state.model.values()])
        arrays = model.read(dict(zip(state.model, map(as_array, trained), strict=True)))
    except Exception as error:
        raise NoSafeResult(f"server_update failed: {type(error).__name__}: {error}") from None
    if (name := model.not_finite(arrays)) is not None:
        raise NoSafeResult(f"server_update gave NaN or infinity in array {name!r}")
    return arrays
