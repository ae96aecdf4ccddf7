import numpy as np
from flwr.app import Context
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, ServerConfig

from fedro_flwr.clients import HonestClient
from fedro_flwr.strategies import KrumNNM, RoundRecord
from robust_digits.task import load_part, make_model


def show(record: RoundRecord) -> None:
    print(f"round {record.round} shares:", sorted(round(s, 2) for s in record.shares.values()))


def server_fn(context: Context) -> ServerAppComponents:
    config = context.run_config
    tester = HonestClient(make_model(), load_part(config["nodes"], config["nodes"]))

    def evaluate(server_round, arrays, _):
        if config["save-to"]:
            np.savez(config["save-to"], *arrays)
        loss, _, metrics = tester.evaluate(arrays, {})
        return loss, metrics

    strategy = KrumNNM(  # was: FedAvg(
        fhat=config["fhat"],
        on_round=show,
        initial_parameters=ndarrays_to_parameters(tester.get_parameters({})),
        min_available_clients=config["nodes"],
        fraction_evaluate=0.0,
        evaluate_fn=evaluate,
    )
    schedule = ServerConfig(num_rounds=config["rounds"], round_timeout=config["round-timeout"])
    return ServerAppComponents(strategy=strategy, config=schedule)


app = ServerApp(server_fn=server_fn)
