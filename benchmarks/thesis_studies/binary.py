"""Table 7.2: what a flow as the posterior, and then as the prior, adds to a VAE."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.harness import Metrics, Study, Trial
from benchmarks.reference import reference_path
from benchmarks.thesis_studies.decoders import dense_decoder, image_decoder
from benchmarks.thesis_studies.fitting import COST, THESIS_VAE, fit_and_score
from sklearn_grf import SIReNVAE
from sklearn_grf.datasets import make_one_hot


class Case(NamedTuple):
    """Rows of zeros and ones, a decoder for them, and the other parameters of `SIReNVAE`."""

    train: NDArray
    test: NDArray
    true_nll: float | None
    decoder: Callable[[int, int], torch.nn.Module]
    parameters: dict


def one_hot(trial: Trial) -> Case:
    rows = make_one_hot(2 * trial.rows(5000), random_state=trial.seed).frame.to_numpy()
    return Case(*np.split(rows, 2), np.log(5), dense_decoder, {"n_components": 2})


def mnist(trial: Trial) -> Case:
    """Binarise the digits at the mean intensity of the usual 50,000 training images."""
    with np.load(reference_path("mnist/mnist.npz")) as images:
        train, test = images["X_train"][:50_000], images["X_test"]
    train, test = (
        (part > train.mean()).astype(np.float32)
        for part in (train[: trial.rows(50_000)], test[: trial.rows(2000)])
    )
    training = {"max_epochs": 20, "batch_size": 200, "learning_rate": 2e-3}
    sizes = {"n_components": 128, "hidden_units": 500}
    return Case(train, test, None, image_decoder, sizes | training)


def autoencode(case: Case, trial: Trial, prior: str, posterior: str) -> Metrics:
    """Fit a VAE, and measure how far the mean decoded from one posterior draw is from its row."""
    torch.manual_seed(trial.seed)
    decoder = case.decoder(case.parameters["n_components"], case.train.shape[1])
    parts = {"prior": prior, "posterior": posterior, "decoder": decoder}
    vae = SIReNVAE(**THESIS_VAE | case.parameters | parts)
    metrics = fit_and_score(vae, case, trial)
    z = vae.sample_posterior(case.test, random_state=trial.seed)[:, 0]
    with torch.no_grad():
        means = vae.module_.model.decoder.network(torch.from_numpy(z).float()).sigmoid()
    return metrics | {"error": np.linalg.norm(means.numpy() - case.test, axis=1).mean()}


STUDIES = [
    Study(
        cases={"one-hot": one_hot, "mnist": mnist},
        methods={
            "vae": partial(autoencode, prior="normal", posterior="normal"),
            "flow-posterior": partial(autoencode, prior="normal", posterior="grf"),
            "flow-prior": partial(autoencode, prior="grf", posterior="grf"),
        },
        metrics={
            "nll": "Table 7.2: test -log p(x), from 50 importance samples",
            "error": "Table 7.2: reconstruction error",
            **COST,
        },
    )
]
