"""Byzantine-robust strategies for Flower's Message API, `flwr.serverapp.strategy`."""

from fedro_flwr.server.record import NodeRecord, RoundRecord, ShadowRecord
from fedro_flwr.strategies.message.fedro import FedRo
from fedro_flwr.strategies.message.named import (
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
from fedro_flwr.strategies.message.robust import Robust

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
