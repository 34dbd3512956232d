"""Hidden nodes: inference in a known network, and learning the network itself."""

from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import torch
from skorch.callbacks import Callback

from benchmarks.harness import Metrics, Study, Timer, Trial, main
from benchmarks.studies import factors, oracles, simulations
from benchmarks.studies.hidden import HiddenProblem, load_hidden
from sklearn_grf import BNInverter, SIReNVAE
from sklearn_grf.datasets import make_one_hot
from sklearn_grf.metrics import mutual_information


def _fit(model: Any, problem: HiddenProblem, trial: Trial) -> Metrics:
    model.set_params(random_state=trial.seed, **{"max_epochs": 1} if trial.quick else {})
    with Timer() as timer:
        model.fit(problem.train)
    nll = -model.score(problem.test.astype(np.float32))
    metrics = {"nll": nll, "gap": nll - problem.true_nll, "epochs": len(model.history_)}
    return metrics | timer.metrics("fit")


def _invert(problem: HiddenProblem, trial: Trial, **parameters: Any) -> Metrics:
    network = problem.network
    return _fit(BNInverter(network.dag, log_joint=network.log_joint, **parameters), problem, trial)


def learn(problem: HiddenProblem, trial: Trial, **parameters: Any) -> Metrics:
    """Fit `SIReNVAE`, on the true graph unless given another."""
    vae = SIReNVAE(**{"dag": problem.network.dag} | parameters)
    return _fit(vae, problem, trial) | {"inactive": len(vae.inactive_latents_)}


def one_hot(_: None, trial: Trial, **parameters: Any) -> Metrics:
    """Fit two latents to one-hot rows, and score the five possible rows: the floor is log 5."""
    train = make_one_hot(trial.rows(5000), random_state=trial.seed).frame
    # Equal rows share their Monte Carlo noise, so only many draws can average it out.
    vae = SIReNVAE(n_components=2, decoder="gaussian", n_score_samples=50_000, **parameters)
    return _fit(vae, HiddenProblem(None, train, train.drop_duplicates(), np.log(5)), trial)


def _recognise(problem: HiddenProblem, trial: Trial) -> Metrics:
    """Count the latents that tell most about their own counterpart, among unrelated nodes.

    A node is unrelated to a latent if it is neither its ancestor nor its descendant.
    """
    dag, truth = problem.network.dag, problem.network.frame[: trial.rows(2000)]
    vae = SIReNVAE(dag, random_state=trial.seed, **{"max_epochs": 0} if trial.quick else {})
    means = (
        vae.set_output(transform="pandas").fit(problem.train).transform(truth[list(problem.train)])
    )
    matrix = mutual_information(
        means, truth, n_steps=trial.rows(2000) // 10, random_state=trial.seed
    )
    related = {name: nx.ancestors(dag, name) | nx.descendants(dag, name) for name in means}
    own = [matrix.loc[name].drop(list(related[name])).idxmax() == name for name in means]
    return {"recognised": sum(own)}


class _StepCost(Callback):
    """Times each training step, and adds up what its forward pass keeps for the backward one."""

    def initialize(self) -> "_StepCost":
        self.seconds_, self.bytes_ = [], {}
        return self

    def on_batch_begin(self, net: Any, **kwargs: Any) -> None:
        self.timer_ = Timer().__enter__()

    def on_batch_end(self, net: Any, training: bool, **kwargs: Any) -> None:
        self.timer_.__exit__()
        self.seconds_ += [self.timer_.cpu] * training

    def on_train_begin(self, net: Any, X: Any, **kwargs: Any) -> None:
        def keep(tensor: torch.Tensor) -> torch.Tensor:
            self.bytes_[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            net.module_.train()(**X[: net.batch_size][0])


def _dreg_over_iwae(problem: HiddenProblem, trial: Trial, **parameters: Any) -> Metrics:
    costs = {objective: _StepCost() for objective in ("iwae", "dreg")}
    for objective, cost in costs.items():
        vae = SIReNVAE(problem.network.dag, objective=objective, callbacks=[cost], **parameters)
        vae.set_params(max_epochs=2, batch_size=100, random_state=0).fit(problem.train[:2000])
    iwae, dreg = costs.values()
    return {
        "time": np.median(dreg.seconds_) / np.median(iwae.seconds_),
        "memory": sum(dreg.bytes_.values()) / sum(iwae.bytes_.values()),
    }


_FIT = {"nll": "Test -log p(x), as estimated", "fit_{clock}": "fit, {clock} seconds"}
_LEARNT = ["circuit2", "ecoli", "arth"]

STUDIES = [
    Study(
        cases={
            f"{name}-known": partial(load_hidden, name) for name in ["circuit", "tree", "ecoli"]
        },
        methods={"inverter": _invert},
        metrics={"gap": "Negative ELBO minus the true -log p(x), nats per row", **_FIT},
    ),
    Study(
        cases={name: partial(load_hidden, name) for name in _LEARNT}
        | {f"{name}-small": partial(load_hidden, name, small=True) for name in _LEARNT},
        methods={"vae": learn},
        metrics={"gap": "Gap, nats per row", "inactive": "Inactive latents", **_FIT},
    ),
    Study(
        cases={"ecoli-information": partial(load_hidden, "ecoli")},
        methods={"information": _recognise},
        metrics={"recognised": "Latents, of 15, that tell most about their own counterpart"},
        slow=["information"],
    ),
    Study(cases={"one-hot": lambda trial: None}, methods={"vae": one_hot}, metrics=_FIT),
    Study(
        cases={f"{name}-step": partial(load_hidden, name) for name in ["circuit2", "ecoli"]},
        methods={
            "nodewise": _dreg_over_iwae,
            "grf": partial(_dreg_over_iwae, prior="grf", posterior="grf", n_blocks=5),
        },
        metrics={"time": "A DReG step over an IWAE step", "memory": "The same, in saved tensors"},
    ),
    oracles.STUDY,
    *factors.STUDIES,
    simulations.STUDY,
]

if __name__ == "__main__":
    main("latent", STUDIES)
