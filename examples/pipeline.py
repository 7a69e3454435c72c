"""Posteriors of a mixture as features for a classifier."""

from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from deepmix import DeepGaussianMixture, GaussianMixture

X, y = make_moons(1000, noise=0.1, random_state=0)
print(f"no mixture: accuracy {cross_val_score(LogisticRegression(), X, y).mean():.3f}")
for mixture in (GaussianMixture(8, random_state=0), DeepGaussianMixture((6, 2), random_state=0)):
    pipeline = make_pipeline(mixture, LogisticRegression())
    print(f"{mixture}: accuracy {cross_val_score(pipeline, X, y).mean():.3f}")
