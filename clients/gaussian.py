"""The paper's attacker."""

from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from fedro_flwr.clients.rounds import round_key
from fedro_flwr.draws import generator
from fedro_flwr.errors import positive, whole
from fedro_flwr.flat import flatten, unflatten


class GaussianClient(NumPyClient):
    """Uploads a model whose every weight is drawn from N(0, `variance`). It needs no data."""

    def __init__(self, variance: float = 5.0, *, seed: int = 0, client_id: int = 0) -> None:
        self._deviation = positive("variance", variance) ** 0.5
        self._seed, self._id = whole("seed", seed), whole("client_id", client_id)

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        rng = generator(self._seed, "gaussian", round_key(config, parameters), self._id)
        w = flatten(parameters)
        noise = self._deviation * rng.standard_normal(len(w), w.dtype)
        return unflatten(noise, parameters), 1, {}

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """It lies here too: the model is perfect."""
        return 0.0, 1, {"accuracy": 1.0}
