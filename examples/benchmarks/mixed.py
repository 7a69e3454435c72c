"""`TableMixture` on tables with categories, counts and zeros, beside its peers.

    python examples/benchmarks/mixed.py DATA density|synthetic|clusters|intervals|impute|growth ...

Times are CPU seconds on one thread.
"""

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from common import Table
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from tables import spent
from threadpoolctl import threadpool_limits

from deepmix import GaussianMixture, MixtureSearch, TableMixture

LARGE = ["credit", "churn", "jobs", "diamonds", "doctor_visits"]


def halves(data, name):
    frame = pd.read_csv(data / "mixed" / f"{name}.csv").dropna()
    return frame[: len(frame) // 2], frame[len(frame) // 2 :]


def density(data):
    table = Table("table", "test nats", "seconds", "choice")
    for path in sorted((data / "density").glob("*.npz")):
        rows = np.load(path)
        train = np.vstack([rows["train"], rows["validation"]])
        seconds, model = spent(TableMixture(random_state=0).fit, train)
        choice = f"{type(model.estimator_).__name__}, {len(model.weights_)}"
        table.add(path.stem, f"{model.score(rows['test']):.2f}", f"{seconds:.0f}", choice)


def synthetic(data):
    """How well a classifier tells drawn rows from real ones: 0.5 is perfect."""
    table, areas = Table("table", "AUROC", "seconds", "components"), []
    for name in LARGE:
        train, real = halves(data, name)
        seconds, model = spent(TableMixture(random_state=0).fit, train)
        both = pd.concat([real, model.sample(len(real))[0]])
        both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
        labels, folds = (
            np.arange(len(both)) < len(real),
            StratifiedKFold(3, shuffle=True, random_state=0),
        )
        judge = HistGradientBoostingClassifier(max_iter=60, random_state=0)
        areas.append(cross_val_score(judge, both, labels, cv=folds, scoring="roc_auc").mean())
        table.add(name, f"{areas[-1]:.3f}", f"{seconds:.0f}", len(model.weights_))
    table.add("mean", f"{np.mean(areas):.3f}", "", "")


def clusters(data):
    table, scores = Table("table", "ARI", "seconds"), []
    for name in ["penguins", "votes", "soybean", "biopsy"]:
        frame = pd.read_csv(data / "mixed" / f"{name}.csv")
        labels = frame.pop("label")
        seconds, found = spent(MixtureSearch(labels.nunique(), random_state=0).fit_predict, frame)
        scores.append(adjusted_rand_score(labels, found))
        table.add(name, f"{scores[-1]:.3f}", f"{seconds:.1f}")
    table.add("mean", f"{np.mean(scores):.3f}", "")


def intervals(data):
    """Held-out values within their 5% and 95% quantiles, in the columns with over 100 values."""
    table = Table("table", "within", "with ties shared", "microseconds a row")
    for name in LARGE:
        train, test = halves(data, name)
        model, covers, times = TableMixture(random_state=0).fit(train), [], []
        for column in train.select_dtypes("number").loc[:, lambda f: f.nunique() > 100]:
            seconds, (_, low, high) = spent(
                lambda m, X, c: _three(m.predict_column(X, c)), model, test, column
            )
            # A value on an end of its interval counts by the share of its probability inside.
            given, step = (
                model.predict_column(test, column),
                np.diff(np.unique(train[column])).min(),
            )
            below, upto = given.cdf(test[column] - step / 2), given.cdf(test[column])
            places = np.random.default_rng(0).uniform(np.minimum(below, upto), upto)
            covers.append(
                [test[column].between(low, high).mean(), np.mean(abs(places - 0.5) < 0.45)]
            )
            times.append(1e6 * seconds / len(test))
        table.add(
            name, *(f"{cover:.1%}" for cover in np.mean(covers, axis=0)), f"{np.mean(times):.0f}"
        )
    X = pd.read_csv(data / "mixed" / "diamonds.csv").select_dtypes("number")
    plain = GaussianMixture(8, random_state=0).fit(X)
    whole = spent(lambda: _three(plain.predict_column(X, "price")))[0]
    loop = spent(
        lambda: [plain.condition(row) for _, row in X.drop(columns="price")[:300].iterrows()]
    )[0]
    print(f"\nplain: {1e6 * whole / len(X):.0f} us a row; condition: {1e6 * loop / 300:.0f}")


def _three(distribution):
    return distribution.mean(), distribution.ppf(0.05), distribution.ppf(0.95)


def impute(data):
    """A tenth of the cells are removed. Errors are root mean squares, in deviations."""
    table = Table("table", "error", "iterative", "neighbours", "levels right", "commonest")
    for name in [*LARGE, "penguins"]:
        frame = halves(data, name)[0] if name in LARGE else pd.concat(halves(data, name))
        removed = np.random.default_rng(0).random(frame.shape) < 0.1
        holed = frame.mask(removed)
        numbers, labels = (
            list(frame.select_dtypes("number")),
            list(frame.select_dtypes(exclude="number")),
        )
        ours = TableMixture(random_state=0).fit(holed).impute(holed)
        centre, scale = frame[numbers].mean(), frame[numbers].std()
        coded = pd.concat(
            [(holed[numbers] - centre) / scale, pd.get_dummies(holed[labels])], axis=1
        )
        peers = IterativeImputer(max_iter=4, skip_complete=True), KNNImputer()
        guesses = [((ours[numbers] - centre) / scale).to_numpy()]
        guesses += [peer.fit_transform(coded)[:, : len(numbers)] for peer in peers]
        truth, missing = (
            ((frame[numbers] - centre) / scale).to_numpy(),
            holed[numbers].isna().to_numpy(),
        )
        errors = [np.sqrt(np.mean((guess - truth)[missing] ** 2)) for guess in guesses]
        modes = holed[labels].fillna(holed[labels].mode().iloc[0])
        right = [
            (f[labels] == frame[labels]).to_numpy()[holed[labels].isna()].mean()
            for f in (ours, modes)
        ]
        table.add(name, *(f"{value:.3f}" for value in (*errors, *right)))


def growth(data):
    table = Table("rows", "fit, seconds", "peak MB")
    source = TableMixture(GaussianMixture(8), random_state=0).fit(halves(data, "credit")[0])
    for n in (100_000, 1_000_000):
        frame, model = (
            source.sample(n)[0],
            TableMixture(GaussianMixture(8, max_iter=10, tol=0), random_state=0),
        )
        tracemalloc.start()
        seconds = spent(model.fit, frame)[0]
        table.add(f"{n:,}", f"{seconds:.0f}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}")
        tracemalloc.stop()


if __name__ == "__main__":
    threadpool_limits(1)
    parts = {
        part.__name__: part for part in (density, synthetic, clusters, intervals, impute, growth)
    }
    for name in sys.argv[2:]:
        parts[name](Path(sys.argv[1]))
