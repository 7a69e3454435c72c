"""Find the rows that a mixture finds least likely."""

import numpy as np
from sklearn.datasets import make_blobs

from deepmix import StudentMixture

rng = np.random.default_rng(0)
clean, _ = make_blobs(2000, n_features=5, centers=3, random_state=0)
X = np.vstack([clean, rng.uniform(-12, 12, (20, 5))])

# Heavy tails keep the outliers from widening the components, or taking one for themselves.
scores = StudentMixture(3, random_state=0).fit(X).score_samples(X)
flagged = np.flatnonzero(scores < np.quantile(scores, 0.01))
print(
    f"{len(flagged)} rows flagged; {np.sum(flagged >= len(clean))} of the 20 planted are among them"
)
