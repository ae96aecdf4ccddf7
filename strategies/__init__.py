"""Byzantine-robust strategies for `flwr.server.strategy`.

`fedro_flwr.strategies.message` has the same names for Flower's Message API.
"""

from fedro_flwr.server.record import NodeRecord, RoundRecord, ShadowRecord
from fedro_flwr.strategies.legacy.fedro import FedRo
from fedro_flwr.strategies.legacy.named import (
    CAF,
    CWTM,
    FLAME,
    LASA,
    RLR,
    AlignIns,
    Bulyan,
    CenteredClipping,
    CWMed,
    FoolsGold,
    GeometricMedian,
    Krum,
    KrumNNM,
    Mean,
    MultiKrum,
    Trust,
)
from fedro_flwr.strategies.legacy.robust import Robust

__all__ = [
    "CAF",
    "CWTM",
    "FLAME",
    "LASA",
    "RLR",
    "AlignIns",
    "Bulyan",
    "CWMed",
    "CenteredClipping",
    "FedRo",
    "FoolsGold",
    "GeometricMedian",
    "Krum",
    "KrumNNM",
    "Mean",
    "MultiKrum",
    "NodeRecord",
    "Robust",
    "RoundRecord",
    "ShadowRecord",
    "Trust",
]
