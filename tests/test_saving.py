import copy
import io
import json
import os
import re
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import NotFittedError

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture, __version__, load, save
from deepmix._saving._values import SAVEABLE
from deepmix.patches import PatchDensity

FIXTURES = Path(__file__).parent / "fixtures" / "format1"
RNG = np.random.default_rng(1)
X = RNG.standard_t(6, (300, 3)) + 8 * np.eye(3)[RNG.integers(3, size=300)]
FRAME = pd.DataFrame(X, columns=["x", "", "höhe"])
IMAGE = RNG.integers(90, 160, (20, 24), dtype=np.uint8)
TEXT = st.sampled_from(["", "array", "tuple", "größe", '"\n'])
KINDS = ["full", "tied", "diag", "spherical"]
MODELS = {
    **{kind: GaussianMixture(3, covariance_type=kind, random_state=0) for kind in KINDS},
    "fixed": GaussianMixture(3, means_init=8 * np.eye(3), fixed=("means",), random_state=0),
    "unstarted": GaussianMixture(np.int64(2), max_iter=0, random_state=np.random.RandomState(3)),
    "student": StudentMixture(3, random_state=0),
    "deep": DeepGaussianMixture((3, 2), max_iter=6, random_state=np.random.RandomState(3)),
    "scaled": DeepGaussianMixture(
        [2, 2, 2],
        assignment="soft",
        n_scales=3,
        symmetries=np.array([np.eye(3), -np.eye(3)]),
        label_layer=0,
        reg_covar=1e-3,
        max_iter=6,
        random_state=0,
    ),
}


def assert_same(a, b):
    """Equal in value and type all the way down, but for the clock."""
    assert type(a.item() if isinstance(a, np.generic) else a) is type(b)
    if isinstance(a, np.random.RandomState):
        assert_same(a.get_state(legacy=False), b.get_state(legacy=False))
    elif isinstance(a, np.random.Generator):
        assert_same(a.bit_generator.state, b.bit_generator.state)
    elif hasattr(a, "get_params"):
        assert_same(vars(a), vars(b))
    elif isinstance(a, dict):
        assert a.keys() == b.keys()
        for key in a.keys() - {"seconds"}:
            assert_same(a[key], b[key])
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    else:
        assert_array_equal(a, b, strict=isinstance(a, np.ndarray))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def reloaded(model, path):
    save(model, path)
    return load(path)


def rewrite(name, path, change):
    """Copy a fixture, after ``change(header, arrays)``."""
    with np.load(FIXTURES / f"{name}.npz") as file:
        arrays = dict(file)
    header = json.loads(arrays.pop("deepmix").item())
    change(header, arrays)
    np.savez(path, deepmix=np.array(json.dumps(header).encode()), **arrays)


@pytest.mark.stops_early
@pytest.mark.parametrize("rows", [X, X.astype(np.float32), FRAME], ids=["f8", "f4", "frame"])
@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_the_same_and_trains_on_identically(name, rows, path):
    model = copy.deepcopy(MODELS[name]).fit(rows)
    loaded = reloaded(model, path)
    assert_same(model, loaded)
    assert_array_equal(model.score_samples(rows), loaded.score_samples(rows))
    assert_array_equal(model.sample(5)[0], loaded.sample(5)[0])
    for each in (model, loaded):
        each.partial_fit(rows[:100]).set_params(warm_start=True, max_iter=2).fit(rows)
    assert_array_equal(model.score_samples(rows), loaded.score_samples(rows))
    assert_array_equal(model.weights_, loaded.weights_)


def test_a_model_from_parameters(path):
    model = GaussianMixture.from_parameters([0.5, 0.5, 0], 8 * np.eye(3), [1, 2, 3], "spherical")
    loaded = reloaded(model, path)
    assert_same(model, loaded)
    assert loaded.lower_bound_ == -np.inf
    assert_array_equal(model.partial_fit(X).means_, loaded.partial_fit(X).means_)


@pytest.mark.stops_early
def test_settings_changed_after_the_fit_stay_apart_from_it(path):
    model = GaussianMixture(3, covariance_type="diag").fit(X).set_params(covariance_type="tied")
    assert_array_equal(reloaded(model, path).score_samples(X), model.score_samples(X))
    deep = copy.deepcopy(MODELS["deep"]).fit(X).set_params(layer_sizes=(4, 3), reg_covar=0.1)
    loaded = reloaded(deep, path)
    assert_array_equal(deep.partial_fit(X).weights_, loaded.partial_fit(X).weights_)


@pytest.mark.stops_early
@pytest.mark.parametrize("estimator", [None, StudentMixture(2), MODELS["deep"]])
def test_patch_density(estimator, path):
    seed = np.random.default_rng(0)
    model = PatchDensity(estimator, patch_size=2, n_patches=1000, random_state=seed).fit(IMAGE)
    loaded = reloaded(model, path)
    assert_same(model, loaded)
    assert_array_equal(model.anomaly_map(IMAGE), loaded.anomaly_map(IMAGE))


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_seed_goes_on_where_it_was(bits, path):
    seed = np.random.RandomState(getattr(np.random, bits)(5))
    seed.standard_normal(3)  # An odd count leaves one in its cache.
    loaded = reloaded(load(FIXTURES / "full.npz").set_params(random_state=seed), path)
    assert_array_equal(loaded.random_state.standard_normal(9), seed.standard_normal(9))


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
        lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(TEXT, x),
        max_leaves=6,
    )
)
def test_any_plain_setting_comes_back(tmp_path_factory, value):
    model = load(FIXTURES / "full.npz").set_params(means_init=value, fixed={"means"})
    loaded = reloaded(model, tmp_path_factory.getbasetemp() / "plain.npz")
    assert repr(loaded.means_init) == repr(value)
    assert loaded.fixed == {"means"}


@pytest.mark.parametrize("name", [*KINDS, "named", "given", "student", "deep"])
def test_files_of_format_1_still_open(name):
    model = load(FIXTURES / f"{name}.npz")
    with np.load(FIXTURES / "expected.npz") as expected:
        rows = pd.DataFrame(expected["rows"], columns=getattr(model, "feature_names_in_", None))
        assert_allclose(model.score_samples(rows), expected[name], rtol=1e-9)
        assert model.partial_fit(rows).score(rows) > expected[name].mean()


def test_a_patch_density_of_format_1_still_opens():
    model = load(FIXTURES / "patches.npz")
    with np.load(FIXTURES / "expected.npz") as expected:
        maps = [model.score_map(expected["image"], 4), model.anomaly_map(expected["image"], 4)]
        assert_allclose(maps, expected["patches"], atol=2e-3)


def test_numpy_and_json_alone_read_a_file(path):
    model = GaussianMixture.from_parameters([1], [[4, 5]], [[2, 3]], "diag")
    save(model, path)
    with np.load(path, allow_pickle=False) as file:
        header = json.loads(file["deepmix"].item(), parse_constant=pytest.fail)
        assert (header["version"], header["release"]) == (4, __version__)
        assert_array_equal(file[header["model"]["fields"]["means"]["array"]], [[4, 5]])


def test_every_field_is_documented():
    page = (Path(__file__).parents[1] / "docs" / "saving.md").read_text(encoding="utf-8")
    fields = {name for cls in SAVEABLE for name in cls._saved}
    assert fields == set(re.findall(r"^\| `([a-z_]+)` \|", page, re.MULTILINE))


def test_a_file_cut_anywhere_is_truncated(path):
    whole = (FIXTURES / "full.npz").read_bytes()
    for length in [0, 1, 3, *range(4, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="model.npz is truncated"):
            load(path)


def test_a_changed_byte_never_gives_another_model(path):
    whole, model, refused = (FIXTURES / "tied.npz").read_bytes(), load(FIXTURES / "tied.npz"), 0
    places = range(0, len(whole), 5)
    for place in places:
        changed = bytearray(whole)
        changed[place] ^= 1 << place % 8
        path.write_bytes(changed)
        try:
            assert_same(model, load(path))  # Dates and the like may change.
        except ValueError as error:
            assert re.search("model.npz is (damaged|truncated|not a deepmix)", str(error))
            refused += 1
    assert refused > 0.8 * len(places)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"x,y\n1,2\n"),
        lambda file: np.save(file, X),
        lambda file: np.savez(file, weights=X),
        lambda file: pd.to_pickle(GaussianMixture(), file),
    ],
)
def test_a_foreign_file(write, path):
    with path.open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match="not a deepmix model"):
        load(path)


def test_a_newer_file(path):
    rewrite(
        "full", path, lambda header, _: header.update(version=5, release="7.1", model="unheard of")
    )
    with pytest.raises(ValueError, match=r"newer deepmix, 7\.1.*version 5.*Upgrade"):
        load(path)


def test_a_pickled_array_is_refused(path):
    rewrite("full", path, lambda _, arrays: arrays.update(extra=np.array([{}])))
    with pytest.raises(ValueError, match="damaged.*dtype object"):
        load(path)


def test_a_huge_array_is_refused_before_it_is_allocated(path):
    path.write_bytes((FIXTURES / "full.npz").read_bytes())
    member, header = io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (2**15,) * 2}
    np.lib.format.write_array_header_1_0(member, header)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("huge.npy", member.getvalue())
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="declares 8,589,9.* limited to 4,294,967,296"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["full", "diag", "student", "deep", "patches"])
def test_every_array_is_checked(name, path):
    with np.load(FIXTURES / f"{name}.npz") as file:
        keys = [key for key in file if "fields." in key and "settings" not in key]
    assert len(keys) >= 4
    for key in keys:
        for spoil in (lambda a: a[1:], lambda a: a * np.nan, lambda a: a.astype(int)):
            rewrite(name, path, lambda _, a, k=key, f=spoil: a.update({k: f(a[k])}))
            with pytest.raises(ValueError, match="damaged"):
                load(path)


@pytest.mark.parametrize(
    ("name", "key", "factor", "cause"),
    [
        ("full", "weights", 2, "sum to 1"),
        ("full", "covariances", -1, "positive definite"),
        ("tied", "covariances", np.tri(3), "symmetric"),
        ("student", "dof", 0, "positive"),
        ("deep", "layer_matrices.1", 0, "invertible"),
        ("deep", "symmetries", 0, "invertible"),
        ("deep", "scale_weights", 0.5, "sum to 1"),
        ("patches", "quantiles", -1, "rising"),
    ],
)
def test_impossible_values(name, key, factor, cause, path):
    rewrite(name, path, lambda _, a: a.update({f"fields.{key}": a[f"fields.{key}"] * factor}))
    with pytest.raises(ValueError, match=f"damaged.*{cause}"):
        load(path)


@pytest.mark.parametrize("name", ["student", "deep", "patches"])
def test_every_field_is_needed_and_typed(name, path):
    with np.load(FIXTURES / f"{name}.npz") as file:
        keys = json.loads(file["deepmix"].item())["model"]["fields"]
    for key in keys:
        for spoil in (dict.pop, lambda fields, key: fields.update({key: "?"})):
            if (name, key, spoil) == ("student", "column_steps", dict.pop):
                continue  # The result of `condition` has seen no rows, and so lacks it.
            rewrite(name, path, lambda h, _, k=key, f=spoil: f(h["model"]["fields"], k))
            with pytest.raises(ValueError, match="damaged"):
                load(path)


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(error, path, monkeypatch):
    def fail(_):
        raise error

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        save(load(FIXTURES / "full.npz"), path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_a_save_keeps_the_name_the_link_and_the_mode(tmp_path):
    target, link = tmp_path / "model", tmp_path / "latest"
    target.touch(0o600)
    link.symlink_to(target)
    save(load(FIXTURES / "tied.npz"), str(link))
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert load(target).covariance_type == "tied"


def test_what_cannot_be_saved(path):
    model = load(FIXTURES / "full.npz")
    foreign = PatchDensity(mixture.GaussianMixture(), patch_size=2, n_patches=99).fit(IMAGE)
    with pytest.raises(TypeError, match="its estimator is a sklearn.*joblib"):
        save(foreign, path)
    with pytest.raises(TypeError, match="the model is a sklearn"):
        save(foreign.estimator_, path)
    with pytest.raises(NotFittedError):
        save(GaussianMixture(), path)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        save(model, path / "model.npz")
    with pytest.raises(OSError, match="is a folder"):
        save(model, path.parent)
    model.weights_ = 2 * model.weights_
    with pytest.raises(ValueError, match="not saved.*sum to 1"):
        save(model, path)
    with pytest.raises(TypeError, match="random_state is a module"):
        save(model.set_params(random_state=np.random), path)
    assert not list(path.parent.iterdir())
