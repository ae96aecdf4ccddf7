"""One strategy per rule. Each takes `fhat` and `FedRo`'s keyword arguments."""

from fedro_flwr.strategies.base import Named
from fedro_flwr.strategies.message.fedro import FedRo


class Mean(Named, FedRo, rule="mean"): ...


class CWTM(Named, FedRo, rule="cwtm"): ...


class CWMed(Named, FedRo, rule="cwmed"): ...


class GeometricMedian(Named, FedRo, rule="gm"): ...


class Krum(Named, FedRo, rule="krum"): ...


class KrumNNM(Named, FedRo, rule="krum_nnm"): ...


class MultiKrum(Named, FedRo, rule="multi_krum"): ...


class Bulyan(Named, FedRo, rule="bulyan"): ...


class CenteredClipping(Named, FedRo, rule="centered_clipping"): ...


class CAF(Named, FedRo, rule="caf"): ...


class Trust(Named, FedRo, rule="trust"): ...
