from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepmix import DeepGaussianMixture, GaussianMixture, MixtureClustering, load, plot, save
from deepmix.clusters._graph import confusions, cut
from deepmix.clusters._valleys import landscape
from deepmix.transport import compare_mixtures

X, RINGS = make_circles(600, noise=0.04, factor=0.4, random_state=0)


@pytest.fixture(scope="module")
def rings():
    return MixtureClustering(random_state=0).fit(X)


def random_start(estimator):
    reason = "A random start differs between weighted and repeated rows."
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@pytest.mark.few_rows
@pytest.mark.filterwarnings("ignore:.*sit on single values")  # of the checks' tiny tables
@parametrize_with_checks(
    [MixtureClustering(3, estimator=GaussianMixture(3, covariance_type="tied"), random_state=0)],
    expected_failed_checks=random_start,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_rings_are_found_from_many_components(rings):
    assert rings.n_clusters_ == 2 and len(rings.component_labels_) > 9
    assert adjusted_rand_score(RINGS, rings.labels_) == 1
    members = np.eye(2)[rings.component_labels_]
    assert_allclose(rings.predict_proba(X), rings.estimator_.predict_proba(X) @ members)
    assert_array_equal(rings.score_samples(X), rings.estimator_.score_samples(X))


def test_it_is_saved_summarised_drawn_and_compared(rings, tmp_path):
    save(rings, tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").predict(X), rings.labels_)
    assert set(rings.summary().columns["label"]) == {"all", 0, 1}
    for ax in plot.ellipses(rings, X), plot.pairs(rings, X)[1, 0]:
        assert len({patch.get_edgecolor()[:3] for patch in ax.patches}) == 2
    plt.close("all")
    assert compare_mixtures(rings, rings.estimator_).distance == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("law", ["normal", "lognormal"])
def test_one_blob_is_one_cluster(law):
    rows = getattr(np.random.default_rng(0), law)(0, 0.5, (600, 2))
    assert MixtureClustering(random_state=0).fit(rows).n_clusters_ == 1


def test_skewed_clusters_in_any_units_with_nan_and_in_a_pipeline():
    rng, labels = np.random.default_rng(0), np.arange(450) % 3
    rows = rng.gamma(2, size=(450, 2)) + np.array([[0, 0], [14, 0], [0, 14]])[labels]
    model = MixtureClustering(estimator=GaussianMixture(7, tol=0.01), random_state=0)
    plain = model.fit_predict(rows)
    assert adjusted_rand_score(labels, plain) > 0.98
    assert_array_equal(model.fit_predict(rows * [1e-6, 1e6]), plain)
    assert_array_equal(make_pipeline(StandardScaler(), model).fit_predict(rows), plain)
    rows[labels == 1, 1] = np.where(rng.random(150) < 0.2, np.nan, rows[labels == 1, 1])
    assert adjusted_rand_score(labels, model.fit_predict(rows)) > 0.98


def test_a_wide_cluster_with_no_valley_counts_if_its_rows_are_distinct():
    rows = np.random.default_rng(0).normal(size=(400, 8)) * np.repeat([1, 8], 200)[:, None]
    assert (
        MixtureClustering(estimator=GaussianMixture(2), random_state=0).fit(rows).n_clusters_ == 2
    )


def test_clusters_that_only_their_categories_tell_apart():
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    votes = np.where(rng.random((300, 8)) < 0.05 + 0.9 * labels[:, None], "y", "n")
    frame = pd.DataFrame(votes, columns=list("abcdefgh")).assign(age=rng.normal(size=300))
    for table in frame, frame.drop(columns="age"):
        model = MixtureClustering(estimator=GaussianMixture(2), random_state=0).fit(table)
        assert adjusted_rand_score(labels, model.predict(table)) > 0.97 and "= y" in model.summary()


@pytest.mark.parametrize("seed", range(5))
def test_the_cut_is_the_least_by_enumeration(seed):
    posteriors = np.random.default_rng(seed).dirichlet(np.full(7, 0.1), 40)
    overlaps = posteriors.T @ posteriors
    every = (np.array(groups) for groups in product(range(3), repeat=7) if len(set(groups)) == 3)
    least = min(confusions(overlaps, groups).sum() for groups in every)
    assert confusions(overlaps, cut(overlaps, 3)).sum() == pytest.approx(least)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_saddle_is_the_least_density_between_two_means(kind, monkeypatch):
    for name in ("_OF_COMPONENTS", "_OF_TABLE"):
        monkeypatch.setattr(f"deepmix.clusters._valleys.{name}", 0.0)
    rows = make_blobs(300, 1, centers=[[0], [6]], cluster_std=[0.7, 1.5], random_state=0)[0]
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(rows)
    least = model.score_samples(np.linspace(0, 6, 500)[:, None]).min()
    assert landscape(model, rows, np.ones(300)).saddles == pytest.approx(least, abs=0.03)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 3, "estimator": GaussianMixture(2)}, "at least 3 components"),
        ({"estimator": DeepGaussianMixture((2,))}, "flat mixture"),
        ({"n_clusters": 700}, "too few"),
    ],
    ids=str,
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        MixtureClustering(**settings).fit(X)


def test_spirals_are_followed_though_few_components_fit_them_badly():
    rng, arms = np.random.default_rng(0), np.arange(330) % 3
    turn = np.linspace(2, 8, 330)
    angle = turn + 2 * np.pi * arms / 3
    X = turn[:, None] * np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, 0.03, (330, 2))
    assert adjusted_rand_score(arms, MixtureClustering(3, random_state=0).fit_predict(X)) > 0.9
