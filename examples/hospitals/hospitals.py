"""Logistic regression at five hospitals, in NumPy alone. docs/worked_deployment.md runs it."""

from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

client = ClientApp()
server = ServerApp()


def read_patients(path: str | Path) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(path, delimiter=",")
    return table[:, :-1], table[:, -1]


@client.train()
def train(message: Message, context: Context) -> Message:
    x, ill = read_patients(context.node_config["patients"])
    (w,) = message.content["arrays"].to_numpy_ndarrays()
    for _ in range(5):
        risk = (1 + np.tanh(x @ w / 2)) / 2
        w = w - 0.1 * x.T @ (risk - ill) / len(ill)
    content = {"arrays": ArrayRecord([w]), "metrics": MetricRecord({"num-examples": len(ill)})}
    return Message(RecordDict(content), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    # The import is here because the hospitals need not install the package.
    from fedro_flwr.strategies.message import Trust

    home = Path(context.run_config["home"])
    lines = (home / "names.txt").read_text().splitlines()
    x, ill = read_patients(home / "server.csv")

    def loss(arrays: list[np.ndarray]) -> float:
        score = x @ arrays[0]
        return float(np.mean(np.logaddexp(0, score) - ill * score))

    strategy = Trust(
        folder=home / "state",
        names=dict(line.split(maxsplit=1) for line in lines),
        only_named=True,
        validation_loss=loss,
        fraction_evaluate=0.0,
    )
    strategy.start(grid, ArrayRecord([np.zeros(x.shape[1])]), context.run_config["rounds"])
