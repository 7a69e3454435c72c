"""Optimal transport between histograms, sets of points, documents and fitted mixtures."""

from deepmix.transport._emd import emd, emd_points
from deepmix.transport._line import emd_1d
from deepmix.transport._mixtures import compare_mixtures, pairwise_mixture_distances
from deepmix.transport._multi import emd_multi
from deepmix.transport._neighbors import WMDNeighbors
from deepmix.transport._rounding import round_plan
from deepmix.transport._sinkhorn import sinkhorn, sinkhorn_divergence
from deepmix.transport._words import rwmd, wcd, wmd

__all__ = [
    "WMDNeighbors",
    "compare_mixtures",
    "emd",
    "emd_1d",
    "emd_multi",
    "emd_points",
    "pairwise_mixture_distances",
    "round_plan",
    "rwmd",
    "sinkhorn",
    "sinkhorn_divergence",
    "wcd",
    "wmd",
]
