"""`TableMixture` on tables with categories, counts and zeros, beside its peers.

    python examples/benchmarks/mixed.py DATA PART ...

The parts are density, synthetic, cart, intervals, impute, imputers, clusters and growth. DATA has
the folders density, mixed and frames. Times are CPU seconds on one thread.
"""

import sys
import tracemalloc
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from common import Table
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tables import spent
from threadpoolctl import threadpool_limits

from deepmix import GaussianMixture, MixtureSearch, TableMixture

LARGE = 1000  # rows. Smaller tables are clustered.


def paths(data, folder, large=True):
    every = sorted((data / folder).glob("*.csv"))
    return [path for path in every if (len(pd.read_csv(path)) >= LARGE) == large]


def halves(path):
    """A table of frames/ is shuffled, and keeps its nulls but not its dates."""
    frame = pd.read_csv(path)
    if path.parent.name == "frames":
        dates = frame.astype(str).apply(lambda cells: cells.str.match(r"\d{4}-\d\d-\d\d").any())
        frame = frame.loc[:, ~dates].sample(frac=1, random_state=0)
    else:
        frame = frame.dropna()
    return frame[: len(frame) // 2], frame[len(frame) // 2 :]


@cache
def fitted(path):
    return spent(TableMixture(random_state=0).fit, halves(path)[0])


def density(data):
    table = Table("table", "test nats", "seconds", "choice")
    for path in sorted((data / "density").glob("*.npz")):
        rows = np.load(path)
        train = np.vstack([rows["train"], rows["validation"]])
        seconds, model = spent(TableMixture(random_state=0).fit, train)
        choice = f"{type(model.estimator_).__name__}, {len(model.weights_)}"
        table.add(path.stem, f"{model.score(rows['test']):.2f}", f"{seconds:.1f}", choice)


def told_apart(real, drawn):
    """How well a classifier tells drawn rows from real ones: 0.5 is perfect."""
    both = pd.concat([real, drawn])
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    judge = HistGradientBoostingClassifier(max_iter=60, random_state=0)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    labels = np.arange(len(both)) < len(real)
    return cross_val_score(judge, both, labels, cv=folds, scoring="roc_auc").mean()


def synthetic(data):
    table = Table("table", "AUROC", "seconds", "components")
    for folder in ["mixed", "frames"]:
        areas = []
        for path in paths(data, folder):
            real, (seconds, model) = halves(path)[1], fitted(path)
            areas.append(told_apart(real, model.sample(len(real))[0]))
            table.add(path.stem, f"{areas[-1]:.3f}", f"{seconds:.1f}", len(model.weights_))
        table.add(f"mean of {folder}", f"{np.mean(areas):.3f}", "", "")


def cart(data):
    table = Table("table", "AUROC of sequential CART")
    for path in paths(data, "mixed") + paths(data, "frames"):
        train, real = halves(path)
        table.add(path.stem, f"{told_apart(real, by_cart(train, len(real))):.3f}")


def by_cart(train, n):
    """Each column in turn is drawn from the rows in its leaf of a tree on the earlier columns."""
    rng, numbers = np.random.default_rng(0), set(train.select_dtypes("number"))
    ranks = np.column_stack([pd.factorize(train[name], sort=True)[0] for name in train])
    sources = rng.integers(len(train), size=(n, train.shape[1]))
    for place, name in list(enumerate(train))[1:]:
        kind = DecisionTreeRegressor if name in numbers else DecisionTreeClassifier
        tree = kind(min_samples_leaf=20, random_state=0).fit(ranks[:, :place], ranks[:, place])
        own = tree.apply(ranks[:, :place])
        drawn = tree.apply(np.take_along_axis(ranks[:, :place], sources[:, :place], axis=0))
        for leaf in np.unique(drawn):
            sources[drawn == leaf, place] = rng.choice(
                np.flatnonzero(own == leaf), sum(drawn == leaf)
            )
    return pd.DataFrame({c: train[c].array[rows] for c, rows in zip(train, sources.T, strict=True)})


def intervals(data):
    """Held-out values within their 5% and 95% quantiles, in the columns with over 100 values, or
    else in the one with most. A value on an end counts by the share of its probability inside."""
    table = Table("table", "within", "microseconds a row")
    for path in paths(data, "mixed") + paths(data, "frames"):
        (train, test), model, covers, times = halves(path), fitted(path)[1], [], []
        sizes = train.select_dtypes("number").nunique()
        for column in sizes.index[sizes >= min(101, sizes.max())]:
            rows = test.dropna(subset=column)[:1500]
            seconds, given = spent(_with_quantiles, model, rows, column)
            step = np.diff(np.unique(train[column].dropna())).min()
            below, upto = given.cdf(rows[column] - step / 2), given.cdf(rows[column])
            places = np.random.default_rng(0).uniform(np.minimum(below, upto), upto)
            covers.append(np.mean(abs(places - 0.5) < 0.45))
            times.append(1e6 * seconds / len(rows))
        table.add(path.stem, f"{np.mean(covers):.1%}", f"{np.mean(times):.0f}")


def _with_quantiles(model, rows, column):
    given = model.predict_column(rows, column)
    given.mean(), given.ppf(0.05), given.ppf(0.95)
    return given


def holed_tables(data):
    """Up to 5,000 rows of each table, and a copy that lacks a tenth of the cells."""
    for path in paths(data, "mixed") + paths(data, "frames"):
        frame = halves(path)[0][:5000]
        yield path.stem, frame, frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)


def error(frame, holed, guesses):
    """The root mean square over the removed numbers, in deviations of their columns."""
    truth = frame.select_dtypes("number")
    errors = ((guesses[truth.columns] - truth) / truth.std()).where(holed.isna())
    return f"{np.sqrt(np.nanmean(errors**2)):.3f}"


def impute(data):
    table = Table("table", "error", "of the means", "levels right", "commonest", "seconds")
    for name, frame, holed in holed_tables(data):
        seconds, model = spent(TableMixture(random_state=0).fit, holed)
        filled, means = model.impute(holed), holed.select_dtypes("number").astype(float)
        for column in means:
            null = holed[column].isna()
            means.loc[null, column] = model.predict_column(holed[null], column).mean()
        labels = frame.select_dtypes(exclude="number")
        removed = (holed[labels.columns].isna() & labels.notna()).to_numpy()
        right = [
            f"{(labels == guesses).to_numpy()[removed].mean():.0%}" if removed.any() else ""
            for guesses in (filled[labels.columns], labels.apply(lambda cells: cells.mode()[0]))
        ] if labels.shape[1] else ["", ""]  # fmt: skip
        errors = error(frame, holed, filled), error(frame, holed, means)
        table.add(name, *errors, *right, f"{seconds:.1f}")


def imputers(data):
    """`IterativeImputer`, with categories as dummies. Its values are also rounded in the columns
    of whole numbers, as those of `impute` are."""
    warnings.simplefilter("ignore", ConvergenceWarning)  # Further rounds change little.
    forest = RandomForestRegressor(30, min_samples_leaf=5, max_features=1 / 3, random_state=0)
    table = Table("table", "linear", "rounded", "forest", "rounded")
    for name, frame, holed in holed_tables(data):
        numbers, errors = holed.select_dtypes("number"), []
        centre, scale, whole = numbers.mean(), numbers.std(), (numbers % 1).max() == 0
        coded = pd.get_dummies(holed.assign(**(numbers - centre) / scale))
        for model, rounds in [(None, 4), (forest, 2)]:
            peer = IterativeImputer(model, max_iter=rounds, skip_complete=True)
            guesses = peer.set_output(transform="pandas").fit_transform(coded)[numbers.columns]
            guesses = guesses * scale + centre
            rounded = guesses.round(dict.fromkeys(whole.index[whole], 0))
            errors += [error(frame, holed, guesses), error(frame, holed, rounded)]
        table.add(name, *errors)


def clusters(data):
    table, scores = Table("table", "ARI", "seconds"), []
    for path in paths(data, "mixed", large=False):
        frame = pd.read_csv(path)
        labels = frame.pop("label")
        seconds, found = spent(MixtureSearch(labels.nunique(), random_state=0).fit_predict, frame)
        scores.append(adjusted_rand_score(labels, found))
        table.add(path.stem, f"{scores[-1]:.3f}", f"{seconds:.1f}")
    table.add("mean", f"{np.mean(scores):.3f}", "")


def growth(data):
    table = Table("rows", "fit, seconds", "peak MB")
    source = TableMixture(GaussianMixture(8), random_state=0)
    source.fit(halves(paths(data, "mixed")[1])[0])
    for n in (30_000, 300_000):
        frame = source.sample(n)[0]
        model = TableMixture(GaussianMixture(8, max_iter=10, tol=0), random_state=0)
        tracemalloc.start()
        seconds = spent(model.fit, frame)[0]
        table.add(f"{n:,}", f"{seconds:.0f}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}")
        tracemalloc.stop()


if __name__ == "__main__":
    threadpool_limits(1)
    parts = density, synthetic, cart, intervals, impute, imputers, clusters, growth
    for name in sys.argv[2:]:
        {part.__name__: part for part in parts}[name](Path(sys.argv[1]))
