"""Optimal transport between histograms, sets of points, documents and fitted mixtures."""

from deepmix.transport._entropic.rounding import round_plan
from deepmix.transport._entropic.sinkhorn import sinkhorn, sinkhorn_divergence
from deepmix.transport._exact.emd import emd, emd_points
from deepmix.transport._exact.line import emd_1d
from deepmix.transport._exact.multi import emd_multi
from deepmix.transport._mixtures.barycenter import mixture_barycenter
from deepmix.transport._mixtures.compare import compare_mixtures, pairwise_mixture_distances
from deepmix.transport._mixtures.comparison import MixtureComparison
from deepmix.transport._mixtures.divergence import Estimate, js_divergence, kl_divergence
from deepmix.transport._mixtures.reduce import reduce_mixture
from deepmix.transport._result import TransportResult
from deepmix.transport._words.distances import rwmd, wcd, wmd
from deepmix.transport._words.neighbors import WMDNeighbors

__all__ = [
    "Estimate",
    "MixtureComparison",
    "TransportResult",
    "WMDNeighbors",
    "compare_mixtures",
    "emd",
    "emd_1d",
    "emd_multi",
    "emd_points",
    "js_divergence",
    "kl_divergence",
    "mixture_barycenter",
    "pairwise_mixture_distances",
    "reduce_mixture",
    "round_plan",
    "rwmd",
    "sinkhorn",
    "sinkhorn_divergence",
    "wcd",
    "wmd",
]
