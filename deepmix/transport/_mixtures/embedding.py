"""Bounds on the distance between two shapes, which cost one inner product each.

**From above**, the shape distance is at most ``|sqrt(A) - sqrt(B)|^2`` in the Frobenius norm.

**From below.** Take functions with ``sum_k f_k(a) f_k(b) = a b / (a + b)``, and let ``F(A)`` be the
matrices ``f_k(A)``. In the eigenbasis of A, a change ``dA`` moves ``F`` by the squared length
``sum_ij dA_ij^2 / (2 (a_i + a_j))``, which is the Bures metric itself. So ``F`` keeps the length of
every curve, and it puts the shapes on a sphere of squared radius 1/2. The Bures angle between two
shapes is then at least the arc between their images. Keeping only some coordinates of ``F``, in any
orthonormal basis, can only shorten the chord. On patch models the bound is 0.9 of the distance.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepmix._spans import spans
from deepmix._threads import thread_map
from deepmix.transport._checks import Floats, Integers, Singles
from deepmix.transport._mixtures.bures import orbits
from deepmix.transport._mixtures.factorisation import Factorisation

_POLES = np.geomspace(1, 1e-5, 12)  # They span the eigenvalues that matter at a trace of 1.
_FUNCTIONS = 5  # the combinations of them that are kept
_SAMPLE = 96  # shapes of each mixture, which choose the coordinates


class _Frame(NamedTuple):
    basis: Floats  # (d, d), orthogonal
    mixing: Floats  # (n_poles, n_functions), with orthonormal columns
    kept: Integers  # places in the flattened matrices f_k(A), each in an upper triangle


class Embedded(NamedTuple):
    """A row for each shape of one mixture."""

    features: Singles  # the coordinates kept, the most telling first
    roots: NDArray[np.float16]  # the upper triangle of its symmetric root, of the same norm


def embed(
    p: Factorisation, q: Factorisation, width: int, n_jobs: int | None
) -> tuple[Embedded, Embedded]:
    """Give the shapes of two mixtures at most ``width`` features, in one frame."""
    frame = _choose_frame(p, q, width)
    first, second = _embed(p, frame, n_jobs), _embed(q, frame, n_jobs)
    centre = first.features.mean(axis=0)  # Short vectors lose less to float32.
    for side in (first, second):
        side.features[:] -= centre
    return first, second


def lower_bounds(first: Singles, second: Singles, d: int) -> Singles:
    """A lower bound on every shape distance, less all that float32 can have added."""
    keep = np.float32(1 - (first.shape[1] + 8) * 2.0**-23)
    chords = first @ second.T
    chords *= -2
    chords += keep * np.einsum("ij,ij->i", first, first)[:, None]
    chords += keep * np.einsum("ij,ij->i", second, second) - np.float32((d + 8) ** 1.5 * 2.0**-23)
    np.maximum(chords, 0, out=chords)
    # The first terms of 2 - 2 cos(sqrt(2) asin(chord / sqrt(2))), all of whose terms are positive.
    chords *= 1 + chords / 12
    return chords


def upper_bounds(first: Embedded, second: Embedded, i: Integers, j: Integers) -> Floats:
    """An upper bound on each pair's shape distance, with all that float16 can have taken."""
    lengths = np.empty(len(i))
    for part in spans(len(i), first.roots.shape[1], 1 << 18):
        differences = np.subtract(first.roots[i[part]], second.roots[j[part]], dtype=np.float32)
        lengths[part] = np.linalg.norm(differences, axis=1)
    return np.minimum((lengths + 1.1e-3) ** 2, 2)


def _functions(values: Floats) -> Floats:
    """The first of the ``f_k``, on a new last axis.

    ``a b / (a + b)`` is the inner product of ``a exp(-a t)`` and ``b exp(-b t)``. These are their
    coordinates in the orthonormal basis that the exponentials of ``_POLES`` span.
    """
    values = values[..., None]
    ratios = np.ones((*values.shape[:-1], len(_POLES)))
    ratios[..., 1:] = (values - _POLES[:-1]) / (values + _POLES[:-1])
    return np.sqrt(2 * _POLES) * values / (values + _POLES) * ratios.cumprod(axis=-1)


def _spectra(model: Factorisation, sites: Integers) -> tuple[Floats, Floats]:
    roots = model.shape_roots(sites)
    values, vectors = np.linalg.eigh(roots @ roots.mT)
    return np.maximum(values, 0), vectors


def _apply(values: Floats, vectors: Floats) -> Singles:
    """Matrices with these eigenvectors and each column of ``values``, flattened side by side."""
    n, d = vectors.shape[:2]
    singles, factors = (a.astype(np.float32, order="C") for a in (vectors, values.mT))
    scaled = (singles[:, None] * factors[:, :, None]).reshape(n, -1, d)
    return (scaled @ singles.mT.copy()).reshape(n, -1)


def _choose_frame(p: Factorisation, q: Factorisation, width: int) -> _Frame:
    """Keep what differs most between near shapes, in a sample of those that carry the cost."""
    random = np.random.default_rng(0)
    d = p.n_features
    size = int(np.clip(2**22 // d**2, 2, _SAMPLE))
    spectra = []
    for model in (p, q):
        importance = (model.weights * model.radii**2).sum(axis=1)
        chosen = np.argsort(-importance / (1 - random.random(len(importance))))[:size]
        spectra.append(_spectra(model, chosen))
    (a, u), (b, v) = spectra
    nearest = (_apply(a[..., None] ** 0.5, u) @ _apply(b[..., None] ** 0.5, v).T).argmax(axis=1)
    b, v = b[nearest], v[nearest]
    # The basis is the principal axes of the sample.
    basis = np.linalg.eigh(((u * a[:, None]) @ u.mT + (v * b[:, None]) @ v.mT).sum(axis=0))[1]
    # The mixing is the principal components of how the functions differ within its pairs.
    f, g = _functions(a), _functions(b)
    cross = f.mT @ (u.mT @ v) ** 2 @ g
    mixing = np.linalg.eigh((f.mT @ f + g.mT @ g - cross - cross.mT).sum(axis=0))[1]
    mixing = mixing[:, -_FUNCTIONS:]
    # Of the entries of those matrices, keep the ones that differ most.
    differences = _apply(f @ mixing, basis.T @ u) - _apply(g @ mixing, basis.T @ v)
    places = _triangles(d, _FUNCTIONS)
    energies = ((differences[:, places] * _entry_weights(places, d)) ** 2).sum(axis=0)
    return _Frame(basis, mixing, places[np.argsort(-energies)[:width]])


def _triangles(d: int, count: int) -> Integers:
    return np.flatnonzero(np.tile(np.tri(d, dtype=bool).T, (count, 1)))


def _entry_weights(places: Integers, d: int) -> Singles:
    """An entry off the diagonal stands for two."""
    return np.where(places // d % d == places % d, 1, np.sqrt(2)).astype(np.float32)


def _embed(model: Factorisation, frame: _Frame, n_jobs: int | None) -> Embedded:
    """Shapes in one orbit of the symmetries have one spectrum, so they share a decomposition."""
    d = model.n_features
    orbit_of = orbits(model.symmetries)
    triangle = _triangles(d, 1)
    features = np.empty((model.n_shapes, len(frame.kept)), np.float32)
    roots = np.empty((model.n_shapes, len(triangle)), np.float16)
    weights = _entry_weights(frame.kept, d), _entry_weights(triangle, d)
    into_frame = frame.basis.T[None]
    if model.symmetries is not None:
        into_frame = into_frame @ model.symmetries @ np.linalg.inv(model.symmetries[orbit_of])

    def fill(part: slice) -> None:
        firsts = np.arange(len(model.roots))[part] * len(orbit_of)
        for orbit in np.unique(orbit_of):
            values, vectors = _spectra(model, firsts + orbit)
            columns = np.dstack((_functions(values) @ frame.mixing, np.sqrt(values)))
            for symmetry in np.flatnonzero(orbit_of == orbit):
                matrices = _apply(columns, into_frame[symmetry] @ vectors)
                features[firsts + symmetry] = matrices.take(frame.kept, axis=1) * weights[0]
                roots[firsts + symmetry] = matrices.take(triangle - d * d, axis=1) * weights[1]

    list(thread_map(fill, spans(len(model.roots), d * d, 1 << 15), n_jobs))
    return Embedded(features, roots)
