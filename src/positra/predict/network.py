"""A neural network as a model of outcome. Fitting needs JAX; a fitted one runs on NumPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import product
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.predict.base import OutcomeModel, Training
from positra.predict.outcome import Task
from positra.stats.concordance import concordance

TUNABLE = "hidden", "dropout", "learning_rate", "weight_decay", "batch_size", "epochs"
MAX_GRID = 200
_Layers = list[tuple[Array, Array]]


class NetworkModel(OutcomeModel):
    """A perceptron with batch norm, ReLU and dropout, trained by Adam.

    The defaults are the loss and tuned values of the amyloid conversion study (Park et al. 2022).

    Parameters
    ----------
    task : {"binary", "continuous", "time"}
    hidden : sequence of int
    loss : {"squared", "cross-entropy"}
        For a binary outcome. A time to an event uses Cox's partial likelihood within each batch.
    grid : mapping of str to sequence, optional
        Values of `hidden`, `dropout`, `learning_rate`, `weight_decay`, `batch_size` and `epochs` to search, by 3-fold
        cross-validation within the training data.

    Attributes
    ----------
    chosen_ : dict
        The values that were used.
    """

    def __init__(
        self,
        task: Task = "binary",
        *,
        hidden: Sequence[int] = (256, 32),
        dropout: float = 0.3,
        learning_rate: float = 3e-4,
        weight_decay: float = 1e-4,
        batch_size: int = 8,
        epochs: int = 100,
        loss: Literal["squared", "cross-entropy"] = "squared",
        grid: Mapping[str, Sequence[Any]] | None = None,
        random_state: int = 0,
    ) -> None:
        self.task, self.hidden, self.dropout, self.loss, self.grid = task, hidden, dropout, loss, grid
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.batch_size, self.epochs, self.random_state = batch_size, epochs, random_state

    def methods(self) -> str:
        settings = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in self.chosen_.items())
        how = "searched by inner cross-validation" if len(self._candidates()) > 1 else "fixed in advance"
        return f"a network with batch norm, ReLU and dropout, trained by Adam (Park et al. 2022; {settings}; {how})"

    def together(self) -> int:
        return _trainer().group_size()

    def score_standardized(self, z: Array) -> Array:
        return _through(self._layers(), z)[:, 0]

    def integrated_gradients(self, X: ArrayLike, horizon: float = np.inf) -> Array:
        """Each feature's part in the change of the output from the training mean to each row (Sundararajan 2017).

        The output is the probability, or the number. The path is cut wherever a ReLU switches, so the integral is
        exact, and a row's parts sum to its change.
        """
        layers, parts = self._layers(), []
        for z in self.standardize(X):
            t = np.array([0.0, 1.0])
            for depth in range(1, len(layers)):
                inputs = _through(layers[:depth], t[:, None] * z)
                piece, unit = np.nonzero(inputs[:-1] * inputs[1:] < 0)
                share = inputs[piece, unit] / (inputs[piece, unit] - inputs[piece + 1, unit])
                t = np.unique(np.append(t, t[piece] + share * np.diff(t)[piece]))
            scores = _through(layers, t[:, None] * z)[:, 0]
            rise, gain = np.diff(scores), np.diff(self.expected(scores * self.target_[1] + self.target_[0], horizon))
            gradient = (np.diff(t) * np.divide(gain, rise, out=np.zeros_like(gain), where=abs(rise) > 1e-12))[:, None]
            for depth in range(len(layers) - 1, 0, -1):
                gradient = (
                    gradient @ layers[depth][0].T * (_through(layers[:depth], (t[1:] + t[:-1])[:, None] / 2 * z) > 0)
                )
            parts.append(z * (layers[0][0] @ gradient.sum(axis=0)))
        return np.array(parts)

    def _layers(self) -> _Layers:
        return [(self.layers_[f"weights{i}"], self.layers_[f"bias{i}"]) for i in range(len(self.layers_) // 2)]

    def _candidates(self) -> list[dict[str, Any]]:
        grid = {name: [getattr(self, name)] for name in TUNABLE} | dict(self.grid or {})
        if len(grid) > len(TUNABLE) or not 0 < np.prod([len(values) for values in grid.values()]) <= MAX_GRID:
            raise InputError(f"a grid takes up to {MAX_GRID} combinations of {', '.join(TUNABLE)}.")
        found = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        for one in found:
            sizes = 0 < len(one["hidden"]) <= 8 and all(0 < size <= 4096 for size in one["hidden"])
            rates = 0 <= one["dropout"] < 1 and 0 < one["learning_rate"] <= 1 and 0 <= one["weight_decay"] <= 10
            if not (sizes and rates and 2 <= one["batch_size"] <= 4096 and 0 < one["epochs"] <= 10_000):
                raise InputError(f"the network cannot be trained with {one}. Give values nearer the defaults.")
        if self.loss not in ("squared", "cross-entropy"):
            raise InputError(f"the loss is {self.loss!r}. Give 'squared' or 'cross-entropy'.")
        return found

    @classmethod
    def _fit_all(cls, models: Sequence[Self], trainings: Sequence[Training]) -> None:
        for model, training in zip(models, trainings, strict=True):
            model.chosen_ = model._search(training)
        wanted = [
            (one._objective(), one.chosen_, training, slice(None))
            for one, training in zip(models, trainings, strict=True)
        ]
        for model, layers in zip(models, _train(wanted), strict=True):
            model.layers_ = {
                f"{name}{i}": part
                for i, pair in enumerate(layers)
                for name, part in zip(("weights", "bias"), pair, strict=True)
            }

    def _objective(self) -> str:
        return {"continuous": "squared", "time": "cox"}.get(self.task, "brier" if self.loss == "squared" else self.loss)

    def _search(self, training: Training) -> dict[str, Any]:
        if len(candidates := self._candidates()) == 1:
            return candidates[0]
        folds, ordering = training.folds(3), next(iter(training.outcome.orderings.values()))
        networks = iter(_train([(self._objective(), one, training, fold) for one in candidates for fold in folds]))
        merits = [
            concordance(
                ordering, [(np.flatnonzero(~f), _through(next(networks), training.z[~f])[:, 0]) for f in folds]
            ).value
            for _ in candidates
        ]
        return candidates[int(np.argmax(np.nan_to_num(merits)))]


def _trainer() -> Any:
    if find_spec("optax") is None:
        raise InputError("fitting a network needs JAX. Install Positra with its extra, as in pip install '.[learn]'.")
    from positra.learn import trainer

    return trainer


def _train(wanted: list[tuple[str, dict[str, Any], Training, Any]]) -> list[_Layers]:
    """A network for each objective, settings, data and choice of rows. Those of one shape train together."""
    trainer, found, shapes = _trainer(), dict[int, _Layers](), dict[tuple[Any, ...], dict[int, Any]]()
    from positra.learn import perceptron

    for i, (objective, settings, (z, outcome, _, rng), rows) in enumerate(wanted):
        start = perceptron.initial(z.shape[1], settings["hidden"], rng)
        data = z[rows], outcome.y[rows], np.unique(outcome.time, return_inverse=True)[1][rows]
        rates = {name: settings[name] for name in ("dropout", "learning_rate", "weight_decay")}
        job = trainer.Job(start, data, rates, settings["epochs"], int(rng.integers(2**32)))
        shapes.setdefault((objective, settings["batch_size"], z.shape[1], *settings["hidden"]), {})[i] = job
    for (objective, batch_size, *_), jobs in shapes.items():
        trained = trainer.train(perceptron.objective(objective), list(jobs.values()), batch_size)
        found |= {
            i: perceptron.folded(layers, job.data[0]) for (i, job), layers in zip(jobs.items(), trained, strict=True)
        }
    return [found[i] for i in range(len(wanted))]


def _through(layers: _Layers, x: Array) -> Array:
    """What enters the last layer's ReLU, or the output if it has none."""
    for depth, (weights, bias) in enumerate(layers):
        x = (np.maximum(x, 0) if depth else x) @ weights + bias
    return x
