"""One strategy for each rule. Each takes `FedRo`'s arguments, apart from the rule."""

from dataclasses import dataclass, field

from fedro_flwr.aggregators.registry import RuleLike
from fedro_flwr.strategies.legacy import named as legacy
from fedro_flwr.strategies.message.fedro import FedRo


@dataclass(eq=False, repr=False)
class Named(FedRo):
    rule: RuleLike = field(init=False)


class Mean(Named):
    rule, __doc__ = "mean", legacy.Mean.__doc__


class CWTM(Named):
    rule, __doc__ = "cwtm", legacy.CWTM.__doc__


class CWMed(Named):
    rule, __doc__ = "cwmed", legacy.CWMed.__doc__


class GeometricMedian(Named):
    rule, __doc__ = "gm", legacy.GeometricMedian.__doc__


class Krum(Named):
    rule, __doc__ = "krum", legacy.Krum.__doc__


class KrumNNM(Named):
    rule, __doc__ = "krum_nnm", legacy.KrumNNM.__doc__


class MultiKrum(Named):
    rule, __doc__ = "multi_krum", legacy.MultiKrum.__doc__


class Bulyan(Named):
    rule, __doc__ = "bulyan", legacy.Bulyan.__doc__


class CenteredClipping(Named):
    rule, __doc__ = "centered_clipping", legacy.CenteredClipping.__doc__


class CAF(Named):
    rule, __doc__ = "caf", legacy.CAF.__doc__


class FLAME(Named):
    rule, __doc__ = "flame", legacy.FLAME.__doc__


class FoolsGold(Named):
    rule, __doc__ = "foolsgold", legacy.FoolsGold.__doc__


class AlignIns(Named):
    rule, __doc__ = "alignins", legacy.AlignIns.__doc__


class LASA(Named):
    rule, __doc__ = "lasa", legacy.LASA.__doc__


class RLR(Named):
    rule, __doc__ = "rlr", legacy.RLR.__doc__


class Trust(Named):
    rule, __doc__ = "trust", legacy.Trust.__doc__
