"""Choose a mixture for a table, and draw the choice: docs/images/search.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

from deepmix import MixtureSearch, plot

X, cultivars = load_wine(return_X_y=True, as_frame=True)
search = MixtureSearch(random_state=0).fit(X)
print(search.summary())
print(f"\nARI against the cultivars: {adjusted_rand_score(cultivars, search.predict(X)):.2f}")

figure = plt.figure(figsize=(11, 5), layout="constrained")
left, right = figure.subfigures(1, 2)
plot.criterion(search, n_models=6, ax=left.subplots())
plot.pairs(search, X, columns=["alcohol", "flavanoids", "color_intensity"], fig=right)
figure.savefig("search.png", dpi=85)
