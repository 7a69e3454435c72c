"""Plot the entropic plan, and the iterations that it takes, as epsilon falls."""

import matplotlib.pyplot as plt
import numpy as np

from deepmix.transport import emd_points, sinkhorn

bins = np.linspace(0, 1, 200)


def bump(centre, width):
    heights = np.exp(-(((bins - centre) / width) ** 2) / 2)
    return heights / heights.sum()


a, b = (bump(0.25, 0.07) + bump(0.7, 0.1)) / 2, bump(0.55, 0.15)
cost = (bins[:, None] - bins) ** 2
epsilons = np.logspace(-1, -7, 7)
results = [sinkhorn(a, b, cost, epsilon) for epsilon in epsilons]
exact = emd_points(bins, bins, a, b, metric="sqeuclidean")
for epsilon, result in zip(epsilons, results, strict=True):
    print(f"epsilon {epsilon:.0e}: cost {result.cost:.6f}, {result.n_iter} iterations")
print(f"exact: cost {exact.cost:.6f}")

figure, axes = plt.subplots(1, 6, figsize=(16, 3), layout="constrained")
titles = [f"epsilon {epsilon:g}" for epsilon in epsilons[:4]] + ["exact"]
for ax, title, result in zip(axes[:5], titles, [*results[:4], exact], strict=True):
    ax.imshow(result.plan, cmap="Blues", extent=(0, 1, 1, 0))
    ax.set(title=title, xlabel="to", ylabel="from")
axes[5].loglog(epsilons, [result.n_iter for result in results], "o-")
axes[5].set(xlabel="epsilon", ylabel="iterations")
axes[5].invert_xaxis()
figure.savefig("sinkhorn_epsilon.png")
print("Wrote sinkhorn_epsilon.png")
