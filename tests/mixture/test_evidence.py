"""Every E-step takes further evidence on each row and component, and reports its posteriors."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from deepmix import DeepGaussianMixture, FactorMixture, GaussianMixture, StudentMixture
from deepmix._engine.rows import Evidence, Rows


class RowsWithEvidence(Rows):
    def total(self, make_job, carried=None, progress=False):
        return super().total(partial(self.in_one_block, make_job()), carried)

    def in_one_block(self, job):
        def call(block):
            return job(block._replace(evidence=self.evidence))

        call.block_rows = self.n_rows
        return call


@pytest.mark.stops_early
@pytest.mark.parametrize("missing", [0.0, 0.2])
@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(4),
        StudentMixture(4),
        FactorMixture(4, 1),
        DeepGaussianMixture((2, 2), n_scales=2, symmetries=[np.eye(3), -np.eye(3)], reg_covar=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_posteriors_follow_bayes_rule(model, missing):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    model.set_params(max_iter=2, random_state=0).fit(X)
    X[rng.uniform(size=X.shape) < missing] = np.nan
    rows = RowsWithEvidence(X, rng.uniform(1, 2, 120), allow_nan=True)
    rows.evidence = Evidence(rng.normal(size=(4, 120)), np.zeros((4, 120)))
    fitted = model._resumed()
    model._em_steps(rows, fitted).expect(fitted)
    wanted = softmax(model.predict_log_proba(X).T + rows.evidence.log_likelihoods, axis=0)
    assert_allclose(rows.evidence.posteriors, wanted, atol=1e-9)
