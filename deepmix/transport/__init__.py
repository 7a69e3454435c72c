"""Optimal transport between histograms, sets of points, documents and fitted mixtures."""

from deepmix.transport._entropic.rounding import round_plan
from deepmix.transport._entropic.sinkhorn import sinkhorn, sinkhorn_divergence
from deepmix.transport._exact.emd import emd, emd_points
from deepmix.transport._exact.line import emd_1d
from deepmix.transport._exact.multi import emd_multi
from deepmix.transport._mixtures.compare import compare_mixtures, pairwise_mixture_distances
from deepmix.transport._result import TransportResult
from deepmix.transport._words.distances import rwmd, wcd, wmd
from deepmix.transport._words.neighbors import WMDNeighbors

__all__ = [
    "TransportResult",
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
