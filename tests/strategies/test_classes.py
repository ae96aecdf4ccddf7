"""The strategies are ordinary classes: they can be inspected, and overridden with super()."""

from inspect import Parameter, signature

import pytest
from flwr.app import Message, RecordDict
from flwr.common import FitIns

from fedro_flwr.errors import UsageError
from tests.strategies.federation import (
    APIS,
    STALLS,
    Sent,
    always,
    flat,
    model,
    near_one,
    parameters,
    record,
)

POISONED = [*map(always, [*near_one(6), Sent(model(1e6), num_examples=10**9)])]


def test_a_signature_lists_every_argument_and_fedavgs_have_its_defaults(api):
    theirs = {name: p.default for name, p in signature(api.flower.FedAvg).parameters.items()}
    for kind, first in (
        (api.ours.CWTM, "fhat"),
        (api.ours.FedRo, "rule"),
        (api.ours.Robust, "inner"),
    ):
        ours = signature(kind).parameters
        assert next(iter(ours)) == first and "folder" in ours
        assert not any(p.kind is Parameter.VAR_KEYWORD for p in ours.values())
        assert first == "inner" or {name: ours[name].default for name in theirs} == theirs


def test_the_other_apis_words_name_the_other_import():
    legacy, message = (api.ours for api in APIS.values())
    with pytest.raises(TypeError, match=r"fraction_train .* fedro_flwr.strategies.message$"):
        legacy.CWTM(1, fraction_train=0.5)
    with pytest.raises(TypeError, match=r"fraction_fit .* fedro_flwr.strategies$"):
        message.CWTM(1, fraction_fit=0.5)
    with pytest.raises(AttributeError, match=r"fedro_flwr.strategies.message"):
        legacy.CWTM(1).start()


def test_a_subclass_keeps_its_methods_as_it_wrote_them_and_may_add_keywords(api):
    def configure_fit(self, server_round, parameters, client_manager, note="called"):
        notes.append(note)
        return super(Own, self).configure_fit(server_round, parameters, client_manager)

    def configure_train(self, server_round, arrays, config, grid, note="called"):
        notes.append(note)
        return super(Own, self).configure_train(server_round, arrays, config, grid)

    notes, methods = [], {each.__name__: each for each in (configure_fit, configure_train)}
    Own = type("Own", (api.ours.CWTM,), methods)
    assert vars(Own).items() >= methods.items()
    assert flat(api.run(Own(1), model(), POISONED, 2)) == pytest.approx(1, abs=0.05)
    assert notes == ["called"] * 2


def test_a_subclass_may_configure_without_super(api):
    class Own(api.ours.CWTM):
        def configure_fit(self, server_round, parameters, client_manager):
            return [(each, FitIns(parameters, {})) for each in client_manager.all().values()]

        def configure_train(self, server_round, arrays, config, grid):
            content = RecordDict({"arrays": arrays})
            return [Message(content, node, "train") for node in grid.get_node_ids()]

    records, sites = [], [lambda w: Sent([x + 1 for x in w])] * 4 + [always(STALLS)]
    strategy = Own(1, on_round=records.append, fraction_evaluate=0)
    assert flat(api.run(strategy, model(0.0), sites, 4, timeout=5)) == pytest.approx(4)
    assert [record.missing for record in records] == [1] * 4


def test_a_class_that_aggregates_without_the_rule_is_stopped(api):
    class Mixed(api.ours.CWTM):
        aggregate_fit = getattr(api.flower.FedAvg, "aggregate_fit", None)
        aggregate_train = getattr(api.flower.FedAvg, "aggregate_train", None)

    with pytest.raises(UsageError, match="changed without the rule"):
        api.run(Mixed(fhat=1), model(), POISONED, 1)


def test_the_model_that_a_subclass_returns_is_the_one_that_is_saved(api, tmp_path):
    class Resetting(api.ours.CWTM):
        def aggregate_fit(self, *arguments):
            return parameters(model(7.0)), super().aggregate_fit(*arguments)[1]

        def aggregate_train(self, *arguments):
            return record(model(7.0)), super().aggregate_train(*arguments)[1]

    api.run(Resetting(1, folder=tmp_path), model(), POISONED, 1)
    assert flat(api.run(api.ours.CWTM(1, folder=tmp_path), model(), POISONED, 1)) == pytest.approx(
        7
    )
