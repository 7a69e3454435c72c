"""One EM iteration of other fast mixtures: pip install torchgmm gmmx.

Each function takes a starting model and rows. It returns the seconds for an iteration, and the mean
score after one iteration from that start, or NaN where the peer cannot be given the start.
"""

import logging
import time

import numpy as np
from common import timed


def gmmx(start, X):
    """In float32, the only type that it takes. Compilation is left out."""
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    X = X.astype(np.float32)
    model = GaussianMixtureModelJax.from_squeezed(
        means=start.means_.astype(np.float32),
        covariances=start.covariances_.astype(np.float32),
        weights=start.weights_.astype(np.float32),
        covariance_type=start.covariance_type,
    )
    fitter = EMFitter(max_iter=1, tol=0, reg_covar=start.reg_covar)
    seconds, result = timed(lambda: jax.block_until_ready(fitter.fit(X, model)), 2)
    return seconds, float(result.gmm.score(X))


def torchgmm(start, X):
    """In float32, its default. It takes starting means only. An iteration is one epoch."""
    import torch
    from pytorch_lightning import Callback
    from torchgmm.bayes import GaussianMixture

    class Clock(Callback):
        def on_train_epoch_start(self, *_):
            self.began = time.perf_counter()

        def on_train_epoch_end(self, *_):
            self.seconds = time.perf_counter() - self.began

    logging.disable(logging.INFO)
    clock = Clock()
    GaussianMixture(
        len(start.means_),
        covariance_type=start.covariance_type,
        init_means=torch.from_numpy(start.means_).float(),
        trainer_params={"max_epochs": 1, "enable_progress_bar": False, "callbacks": [clock]},
    ).fit(torch.from_numpy(X).float())
    return clock.seconds, np.nan


PEERS = {"gmmx": gmmx, "torchgmm": torchgmm}
