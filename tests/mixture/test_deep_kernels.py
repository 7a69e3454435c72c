"""The deep model's kernels beside their numpy references."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from deepmix import DeepGaussianMixture
from deepmix._engine.rows import Rows
from deepmix._kernels import vectors
from deepmix._models.deep.e_step import Expectation, PathSearch, Scoring

pytestmark = pytest.mark.kernels
STRUCTURES = {
    "paths": {"layer_sizes": (4, 3, 2)},
    "diagonals": {"layer_sizes": (4, 2), "n_diagonals": 5},
}


@pytest.fixture(scope="module", params=STRUCTURES)
def case(request, overlapping):
    """Columns for more than one narrow vector, and rows for no whole number of them."""
    X = overlapping(701, 10)
    symmetries = np.array([np.eye(10), np.roll(np.eye(10), 1, axis=0) * 1.1])
    settings = {"n_scales": 3, "symmetries": symmetries, **STRUCTURES[request.param]}
    return DeepGaussianMixture(random_state=0, **settings).partial_fit(X)._model(), X


@pytest.mark.vectors
@pytest.mark.parametrize("shortlist", [None, 1, 3, 8])
def test_scores_equal_the_reference(both_ways, case, shortlist):
    model, X = case
    compiled, reference = both_ways(
        lambda: Rows(X).map(
            lambda: Scoring(model, False, "scores", None, shortlist), (), np.float64
        )
    )
    assert_allclose(compiled, reference, atol=1e-9)


@pytest.mark.vectors
@pytest.mark.parametrize(
    "search",
    [PathSearch("soft", 1, None), PathSearch("hard", 1, 3), PathSearch("coordinate", 2, None)],
    ids=str,
)
def test_statistics_equal_the_reference(both_ways, case, search):
    model, X = case
    rows = Rows(X, np.random.default_rng(0).uniform(0, 3, len(X)))
    results = both_ways(
        lambda: rows.total(lambda: Expectation(model, np.full(10, 0.05), search, False))[0]
    )
    compiled, reference = (vars(each) | vars(each.moments) | {"moments": 0} for each in results)
    for name in reference.keys() - {"means"}:  # The mean of no rows is arbitrary.
        assert_allclose(compiled[name], reference[name], atol=1e-8, err_msg=name)


@pytest.mark.slow
def test_a_job_scores_alike_on_a_processor_with_other_vectors(case, tmp_path):
    """Dask sends a job from one worker to another, with the tables that it has built."""
    model, X = case
    job = Scoring(model, False, "scores", None, 3)
    here = Rows(X).map(lambda: job, (), np.float64)
    (tmp_path / "job").write_bytes(pickle.dumps((job, Rows(X))))
    program = (
        "import pickle, sys, numpy as np\n"
        "job, rows = pickle.load(open(sys.argv[1], 'rb'))\n"
        "np.save(sys.argv[1], rows.map(lambda: job, (), np.float64))"
    )
    other = os.environ | {"_DEEPMIX_VECTOR_BYTES": "64" if vectors.BYTES == 256 else "256"}
    subprocess.run([sys.executable, "-c", program, tmp_path / "job"], env=other, check=True)
    assert_allclose(np.load(tmp_path / "job.npy"), here, atol=1e-9)
