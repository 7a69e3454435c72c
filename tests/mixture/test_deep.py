import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from deepmix import DeepGaussianMixture, GaussianMixture, load, save
from deepmix._engine import driver
from deepmix._engine.rows import _with_bar
from deepmix._gaussians import gaussians_of
from deepmix._models.deep import m_step, steps
from deepmix._models.deep.e_step import paths_of
from deepmix.patches import patch_symmetries

SKEWED = np.array([np.eye(3), [[2, 1, 0], [0, 1, 0], [0, 0.5, -1]], -np.eye(3)])
STRUCTURES = {
    "flat": {"layer_sizes": (3,)},
    "two": {"layer_sizes": (3, 2)},
    "four": {"layer_sizes": (2, 3, 1, 2)},
    "scales": {"layer_sizes": (2, 2), "n_scales": 5},
    "skewed": {"layer_sizes": (2, 2), "symmetries": SKEWED},
    "all": {"layer_sizes": (2, 2, 2), "n_scales": 3, "symmetries": patch_symmetries(2)},
    "diagonals": {"layer_sizes": (2,), "n_diagonals": 5},
    "with diagonals": {
        "layer_sizes": (2, 2, 2),
        "n_diagonals": 3,
        "n_scales": 2,
        "symmetries": SKEWED,
    },
}
structures = pytest.mark.parametrize("structure", STRUCTURES)
assignments = pytest.mark.parametrize("assignment", ["soft", "hard", "coordinate"])


def fit(X, structure, **settings):
    settings = {"max_iter": 12, "random_state": 0, **STRUCTURES[structure], **settings}
    return DeepGaussianMixture(**settings).fit(X)


def assert_never_falls(model):
    for before, after in zip(model.history_, model.history_[1:], strict=False):
        assert after["event"] or after["objective"] >= before["objective"] - 1e-9


@pytest.mark.stops_early
@structures
@pytest.mark.parametrize("n", [100, 20_000])
def test_every_output_equals_enumeration(overlapping, enumerate_joint, structure, n):
    X = overlapping(n, 3)
    model = fit(X[:1000], structure)
    joint = logsumexp(enumerate_joint(model, X), axis=(2, 3))
    scores, sizes = logsumexp(joint, axis=1), model.weights_.shape
    assert_allclose(model.score_samples(X), scores, atol=1e-9)
    assert_allclose(model.score_samples(X.astype(np.float32)), scores, atol=2e-3)
    assert_allclose(model.to_gaussian_mixture().score_samples(X), scores, atol=1e-9)
    assert_allclose(model.predict_proba(X), softmax(joint, axis=1), atol=1e-9)
    assert_array_equal(model.predict(X), joint.argmax(axis=1))
    assert_array_equal(np.ravel_multi_index(model.predict_paths(X).T, sizes), joint.argmax(axis=1))
    for layer in range(len(sizes)):
        others = tuple(axis + 1 for axis in range(len(sizes)) if axis != layer)
        expected = softmax(joint, axis=1).reshape(n, *sizes).sum(axis=others)
        assert_allclose(model.set_params(label_layer=layer).transform(X), expected, atol=1e-9)


@pytest.mark.stops_early
@structures
def test_a_shortlist_is_a_lower_bound_that_rises_to_the_score(overlapping, structure):
    X = overlapping(3000, 3)
    model = fit(X, structure)
    bounds = np.array([model.score_samples(X, shortlist=m) for m in (1, 2, 5, 1000)])
    assert np.diff(bounds, axis=0).min() > -1e-9 and bounds[0].mean() < bounds[-1].mean()
    assert_allclose(bounds[-1], model.score_samples(X), atol=1e-9)


@pytest.mark.stops_early
@pytest.mark.parametrize("symmetries", [None, SKEWED], ids=["plain", "skewed"])
def test_far_paths_with_diagonals_go_unsummed_at_no_loss(overlapping, enumerate_joint, symmetries):
    X = overlapping(1500, 3) + 12 * (np.arange(1500) % 8)[:, None]
    settings = {"layer_sizes": (8, 2), "n_scales": 2, "symmetries": symmetries}
    model = fit(X, "diagonals", **settings)
    X = X.astype(np.float32)
    joint = logsumexp(enumerate_joint(model, X), axis=2).transpose(2, 1, 0).reshape(-1, len(X))
    found = paths_of(model._model(), False).all(X.astype(np.float64), 17.0).joint
    near = joint > joint.max(axis=0) - 17
    assert_allclose(found[near], joint[near], atol=1e-9)
    losses = joint - found  # Some are bounds, which lack at most 9 of their 10 terms.
    assert 0.1 < losses.max() <= np.log(10) + 1e-6 and losses.min() > -1e-6
    assert_allclose(model.score_samples(X), logsumexp(joint, axis=0), atol=2e-3)


def test_a_shortlist_of_one_layer_takes_the_best_components(overlapping, enumerate_joint):
    X = overlapping(2000, 3)
    model = fit(X, "flat", layer_sizes=(9,), symmetries=SKEWED)
    best = np.sort(enumerate_joint(model, X).reshape(len(X), -1), axis=1)[:, -4:]
    assert_allclose(model.score_samples(X, shortlist=4), logsumexp(best, axis=1), atol=1e-9)


@pytest.mark.stops_early
@structures
def test_samples_have_the_model_s_moments(overlapping, enumerate_gaussians, structure):
    model = fit(overlapping(1000, 3), structure)
    parts = list(enumerate_gaussians(model))
    mean = sum(w * m for w, m, _ in parts)
    covariance = sum(w * (C + np.outer(m - mean, m - mean)) for w, m, C in parts)
    X, labels = model.sample(200_000)
    assert_allclose(X.mean(axis=0), mean, atol=0.02 * np.sqrt(covariance.max()))
    assert_allclose(np.cov(X.T), covariance, atol=0.03 * covariance.max())
    shares = np.bincount(labels, minlength=model.weights_.size) / len(X)
    assert_allclose(shares, model.weights_.ravel(), atol=0.005)


@pytest.mark.stops_early
@structures
@assignments
@pytest.mark.parametrize("settings", [{}, {"prior_strength": 0, "reg_covar": 0.1}], ids=str)
def test_the_objective_never_falls(overlapping, structure, assignment, settings):
    X = overlapping(800, 3)
    model = fit(X, structure, assignment=assignment, max_iter=24, tol=0, **settings)
    assert_never_falls(model)
    first = next(e for e in model.history_ if e["layer_sizes"] == model.weights_.shape)
    assert model.n_iter_ == 24 and model.history_[-1]["objective"] > first["objective"]


@pytest.mark.stops_early
@given(
    seed=st.integers(0, 2**16),
    d=st.integers(1, 4),
    sizes=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    n_scales=st.integers(1, 3),
    assignment=st.sampled_from(["soft", "hard", "coordinate"]),
    max_iter=st.integers(0, 12),
)
def test_any_model_has_its_full_size_and_climbs(
    overlapping, seed, d, sizes, n_scales, assignment, max_iter
):
    X = overlapping(60, d, seed=seed)
    settings = {"assignment": assignment, "n_scales": n_scales, "max_iter": max_iter}
    model = DeepGaussianMixture(sizes, random_state=seed, **settings).fit(X)
    assert_never_falls(model)
    assert model.weights_.shape == tuple(sizes) and model.n_iter_ <= max_iter
    assert [A.shape for A in model.layer_matrices_] == [(size, d, d) for size in sizes]
    assert model.weights_.sum() == pytest.approx(1) and np.isfinite(model.score(X))
    assert n_scales > 1 or model.scales_.tolist() == [1.0]


@pytest.mark.stops_early
@structures
@pytest.mark.parametrize("assignment", ["soft", "hard"])
def test_the_objective_is_the_likelihood(overlapping, enumerate_joint, structure, assignment):
    X = overlapping(500, 3)
    model = fit(X, structure, assignment=assignment, prior_strength=1, reg_covar=0)
    joint = logsumexp(enumerate_joint(model, X), axis=2).reshape(len(X), -1)
    expected = logsumexp(joint, axis=1) if assignment == "soft" else joint.max(axis=1)
    model.set_params(warm_start=True, max_iter=1, prior_strength=0, reg_covar=0).fit(X)
    assert model.history_[0]["objective"] == pytest.approx(expected.mean(), abs=1e-9)


@pytest.mark.stops_early
def test_one_soft_layer_without_a_prior_is_the_flat_mixture(overlapping):
    X = overlapping(500, 3)
    settings = {"reg_covar": 0, "tol": 0, "warm_start": True, "max_iter": 5}
    model = fit(X, "flat", assignment="soft", prior_strength=0, **settings)
    flat = model.to_gaussian_mixture().set_params(**settings).fit(X)
    assert_allclose(model.fit(X).score_samples(X), flat.score_samples(X), atol=1e-8)


@pytest.mark.stops_early
def test_one_hard_layer_takes_the_moments_of_its_labels(overlapping):
    X = overlapping(500, 3)
    model = fit(X, "flat", assignment="hard", prior_strength=0, reg_covar=0, warm_start=True)
    labels = model.predict(X)
    flat = model.set_params(max_iter=1).fit(X).to_gaussian_mixture()
    assert_allclose(flat.covariances_[1], np.cov(X[labels == 1].T, bias=True))
    assert_allclose(flat.weights_, np.bincount(labels) / 500)


@pytest.mark.stops_early
def test_growth_is_marked_and_a_warm_model_can_grow(overlapping):
    X = overlapping(4000, 2)
    model = DeepGaussianMixture((40, 2), max_iter=18, tol=0, random_state=0).fit(X)
    grown = [entry["layer_sizes"] for entry in model.history_ if entry["event"] == "grew"]
    assert grown == [(40, 2)]
    small = fit(X, "flat", assignment="soft")
    before = small.score(X)
    small.set_params(layer_sizes=(5, 2)).partial_fit(X, step_size=1)
    assert small.weights_.shape == (5, 2) and small.history_[-1]["event"] == "grew"
    assert small.set_params(warm_start=True).fit(X).score(X) > before


@assignments
def test_dead_nodes_are_revived(clusters, assignment):
    X, labels = clusters
    X = X + 50 * np.eye(3)[labels]
    model = fit(X, "two", assignment=assignment, label_layer=0, warm_start=True, max_iter=40)
    model.fit(X[labels > 0])
    assert "revived" in [entry["event"] for entry in model.history_]
    assert len(set(model.predict(X[labels > 0]))) == 3


@pytest.mark.stops_early
@given(st.floats(0.05, 1), st.floats(0, 500))
def test_a_paced_step_pools_the_batch_with_rows_of_the_model(overlapping, step, inertia):
    X, batch = np.split(overlapping(600, 3), 2)
    model = fit(X, "flat", assignment="soft", prior_strength=0, reg_covar=0, max_iter=2)
    old, posteriors = model.to_gaussian_mixture(), model.predict_proba(batch).T
    model._learn_paced(batch, step, inertia)
    new, remembered = model.to_gaussian_mixture(), old.weights_ * 300 * (1 - step) / step
    assert_allclose(new.weights_, (posteriors.sum(axis=1) + remembered) * step / 300)
    for node, weights in enumerate(posteriors):
        # Six points with exactly the old node's mean and covariance.
        arms = np.linalg.cholesky(3 * old.covariances_[node]).T
        rows = np.vstack([batch, old.means_[node] + arms, old.means_[node] - arms])
        weights = np.r_[weights, np.full(6, (remembered[node] + inertia) / 6)]
        assert_allclose(new.means_[node], np.average(rows, axis=0, weights=weights))
        assert_allclose(new.covariances_[node], np.cov(rows.T, aweights=weights, ddof=0), atol=1e-9)


@pytest.mark.stops_early
@structures
def test_great_inertia_holds_every_path_still(overlapping, structure):
    X = overlapping(1000, 3)
    model = fit(X, structure)
    before = gaussians_of(model)
    model._learn_paced(X + 1, 1.0, inertia=1e12)
    after, every = gaussians_of(model), (slice(None), slice(None))
    assert_allclose(after.means, before.means, atol=1e-5)
    assert_allclose(after.covariances(*every), before.covariances(*every), atol=1e-5)
    assert not np.allclose(after.weights, before.weights)


@pytest.mark.stops_early
def test_momentum_repeats_the_last_step_but_not_a_growth(overlapping):
    X = overlapping(2000, 3)
    model = fit(X, "two", assignment="soft")
    start = model._learn_paced(X[:1000], 1.0)
    end, plain = model._model(), copy.deepcopy(model).partial_fit(X[1000:], step_size=1)._model()
    earlier = model._learn_paced(X[1000:], 1.0, momentum=0.5, earlier=start)
    for arrays in zip(
        *(m.matrices + m.biases for m in (model._model(), plain, end, start)), strict=True
    ):
        assert_allclose(arrays[0], arrays[1] + 0.5 * (arrays[2] - arrays[3]), atol=1e-9)
    plain = copy.deepcopy(model.set_params(layer_sizes=(4, 2))).partial_fit(X, step_size=1)
    assert model._learn_paced(X, 1.0, momentum=0.5, earlier=earlier) is None
    assert_array_equal(model.score_samples(X), plain.score_samples(X))


@pytest.mark.stops_early
@given(st.floats(1, 50))
def test_momentum_never_folds_a_node_flat(overlapping, shrinkage):
    X = overlapping(300, 3)
    model = fit(X, "two", max_iter=4)
    now, plain = model._model(), copy.deepcopy(model).partial_fit(X, step_size=1)
    earlier = replace(now, matrices=[shrinkage * A for A in now.matrices])
    model._learn_paced(X, 1.0, momentum=0.6, earlier=earlier)
    for A, without in zip(model.layer_matrices_, plain.layer_matrices_, strict=True):
        assert np.linalg.eigvals(np.linalg.solve(without, A)).real.min() > 0.099


@pytest.mark.stops_early
def test_the_history_counts_the_time_of_m_steps(overlapping, monkeypatch):
    now, maximise = [0], steps.maximise

    def slow(*arguments):
        now[0] += 1
        return maximise(*arguments)

    monkeypatch.setattr(driver, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(steps, "maximise", slow)
    X = overlapping(300, 3)
    model = fit(X, "flat", max_iter=2).partial_fit(X).partial_fit(X)
    assert [entry["seconds"] for entry in model.history_] == [1, 2, 3, 4]


@pytest.mark.few_rows
def test_a_model_too_large_degrades_gently(overlapping, request):
    X = overlapping(3200, 6, 2)
    train, test = X[:200], X[200:]
    right, flat = (GaussianMixture(k, random_state=0).fit(train).score(test) for k in (2, 16))
    large = DeepGaussianMixture((16, 4, 4), random_state=0)
    score = large.fit(train).score(test)
    assert score > flat - 0.15
    assert large.set_params(prior_strength=0).fit(train).score(test) < right - 3
    request.applymarker(pytest.mark.xfail(reason="It overfits as its flat start does: by 1.36."))
    assert score > right - 1


def test_depth_pays_where_the_data_has_it():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 6))
    for size in (3, 3):
        A = np.eye(6) + 0.35 * rng.standard_normal((size, 6, 6))
        X = np.einsum("nij,nj->ni", A[rng.integers(size, size=len(X))], X)
    deep = DeepGaussianMixture((3, 3), assignment="soft", n_init=3, random_state=0).fit(X[:3000])
    flat = GaussianMixture(6, n_init=3, random_state=0).fit(X[:3000])
    assert deep.score(X[3000:]) > flat.score(X[3000:])


@pytest.mark.stops_early
def test_information_criteria_count_the_parameters(overlapping):
    X = overlapping(500, 3)
    model = fit(X, "all")
    count = 2 * (6 + 3) + 4 * (9 + 3) + 7 + 2 + 2 * 2 + 7
    total = model.score_samples(X).sum()
    assert model.aic(X) == pytest.approx(2 * count - 2 * total)
    assert model.bic(X) == pytest.approx(count * np.log(500) - 2 * total)


@pytest.mark.parametrize(("sizes", "d"), [((10,) * 20, 2), ((100, 100), 200)])
def test_too_many_paths_are_refused(sizes, d):
    with pytest.raises(ValueError, match="paths, and the limit"):
        DeepGaussianMixture(sizes).fit(np.zeros((100, d)))


@pytest.mark.stops_early
def test_verbose_shows_a_bar(clusters, capsys):
    model = DeepGaussianMixture(verbose=1, max_iter=3).fit(clusters[0])
    assert "EM" in capsys.readouterr().err
    for method in (model.score, model.score_samples):
        method(clusters[0])
        assert "scoring: 100%" in capsys.readouterr().err


def test_diagonals_learn_many_spectra_along_one_set_of_axes(tmp_path):
    rng = np.random.default_rng(0)
    axes, spectra = np.linalg.qr(rng.standard_normal((6, 6)))[0], rng.lognormal(0, 0.8, (6, 6))
    X = (rng.standard_normal((4000, 6)) * spectra[np.arange(4000) % 6]) @ axes.T
    truth = GaussianMixture.from_parameters(
        np.full(6, 1 / 6), np.zeros((6, 6)), (axes * spectra[:, None] ** 2) @ axes.T
    )
    model = DeepGaussianMixture((1,), n_diagonals=8, random_state=0).fit(X[:3000])
    assert model.score(X[3000:]) > truth.score(X[3000:]) - 0.08
    found = model.layer_matrices_[0][0] / np.linalg.norm(model.layer_matrices_[0][0], axis=0)
    assert np.abs(axes.T @ found).max(axis=0).min() > 0.98
    save(model, tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").score_samples(X), model.score_samples(X))
    with pytest.raises(ValueError, match="n_diagonals is limited to 1,024"):
        model.set_params(n_diagonals=10**6).fit(X)


def test_scales_reach_the_sizes_that_made_the_rows_whatever_their_number():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 8)) * np.where(np.arange(2000) % 2, 1, 3)[:, None]
    for weight in (1, 1e7):
        model = DeepGaussianMixture((1,), n_scales=2, random_state=0)
        scales = model.fit(X, sample_weight=np.full(2000, weight)).scales_
        assert scales.max() / scales.min() == pytest.approx(3, abs=0.1)


def test_a_stream_of_the_models_own_rows_leaves_its_scales_alone():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 8)) * np.where(np.arange(6000) % 2, 1, 3)[:, None]
    model = DeepGaussianMixture((1,), n_scales=2, random_state=0).fit(X)
    for batch in np.split(X, 6):
        model.partial_fit(batch)
    assert model.scales_.max() / model.scales_.min() == pytest.approx(3, abs=0.1)


def test_diagonals_make_no_spike_on_a_rounded_value():
    rng = np.random.default_rng(0)
    X = np.c_[rng.standard_normal(3000), rng.normal(0, 0.6, 3000).round()]
    model = DeepGaussianMixture((3,), n_diagonals=4, reg_covar="rounding", random_state=0).fit(X)
    variances = np.diagonal(model.to_gaussian_mixture().covariances_, axis1=1, axis2=2)
    assert variances[:, 1].min() > 0.9 / 12


def test_the_scoring_bar_counts_each_row_once(capsys):
    spans = [(slice(0, 30), None), (slice(30, 70), None), (slice(70, 100), None)]
    assert list(_with_bar(iter(spans), 100)) == spans
    assert "100/100" in capsys.readouterr().err


@pytest.mark.parametrize("weight", [1e-6, 1e9])
def test_a_scale_that_no_row_uses_stays_where_it_is(weight):
    counts, scales = weight * np.array([[1, 1, 1e-12]]), np.array([1.0, 2.0, 4.0])
    statistics = SimpleNamespace(scale_counts=counts, scale_distances=counts[0] * [1, 4, 1e-6])
    assert_allclose(
        m_step._scales(statistics, SimpleNamespace(scales=scales, n_features=1)), scales
    )
