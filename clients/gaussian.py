"""The paper's attacker."""

from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from fedro_flwr.attacks.gaussian import noisy_model
from fedro_flwr.clients.rounds import round_key
from fedro_flwr.errors import positive, whole


class GaussianClient(NumPyClient):
    """Sends a model of pure noise. It needs no data.

    Args:
        variance: The variance of the normal distribution that each weight is drawn from.
        seed: Fixes every random draw, together with `client_id` and the round.
        client_id: This client's number.

    Examples:
        >>> import numpy as np
        >>> (noise,), _, _ = GaussianClient(variance=4).fit([np.zeros(10_000)], {})
        >>> round(float(noise.std()))
        2
    """

    def __init__(self, variance: float = 5.0, *, seed: int = 0, client_id: int = 0) -> None:
        self._variance = positive("variance", variance)
        self._seed, self._id = whole("seed", seed), whole("client_id", client_id)

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        t = round_key(config, parameters)
        return list(noisy_model(parameters, self._seed, t, self._id, self._variance)), 1, {}

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """Lie that the model is perfect."""
        return 0.0, 1, {"accuracy": 1.0}
