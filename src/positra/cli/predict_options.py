"""The options of ``positra predict``."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from positra.cli.cohort_input import Words, pairs_of
from positra.cli.common import Several
from positra.core.errors import InputError

Model = Literal["elastic-net", "multi-metric", "svm-rbf", "svm-poly", "network"]


@Parameter(name="*")
@dataclass(kw_only=True)
class Target:
    """
    Parameters
    ----------
    outcome
        The column to predict: yes and no, a number, or with --time whether the event was seen.
    id
        The column that names the person, whose rows then stay in one fold.
    event
        The label that counts as the event, if it is not yes, true or 1.
    time
        The column with the time to the event or to the end of follow-up.
    horizon
        With --time: the time that risks are for. The default is the median time of the events.
    continuous
        Take numbers with five or fewer values as a continuous outcome.
    outcomes
        A second table, with one row per person, to join by --id.
    """

    outcome: str
    id: str | None = None
    event: str | None = None
    time: str | None = None
    horizon: float | None = None
    continuous: bool = False
    outcomes: Path | None = None


@Parameter(name="*")
@dataclass(kw_only=True)
class Batches:
    """
    Parameters
    ----------
    batch
        Harmonize by ComBat across this column, within each fold.
    covariates
        With --batch: columns whose effects stay.
    harmonize
        With --batch: the features to harmonize. The default is all with fractions, apart from age.
    """

    batch: str | None = None
    covariates: Words = ()
    harmonize: Words = ()


@Parameter(name="*")
@dataclass(kw_only=True)
class Learning:
    """
    Parameters
    ----------
    model
        One or more. The first is saved as model.npz, and the elastic net is always shown as the baseline.
    criterion
        For multi-metric: what picks the number of variables.
    grid
        For network: values to use or search within each fold, as in learning_rate=0.001,0.0003 hidden=256x32,64.
    loss
        For network, with a binary outcome.
    validation
        Repeated stratified folds; leave-one-out, with leave-pair-out for AUROC; or the 0.632+ bootstrap.
    folds
        For k-fold.
    repeats
        For k-fold.
    threshold
        The risk above which an event is predicted.
    specificity
        Choose the threshold for this specificity, within each fold.
    """

    model: Annotated[tuple[Model, ...], Several] = ("elastic-net",)
    criterion: Literal["loo", "aic", "bic"] = "loo"
    grid: Words = ()
    loss: Literal["squared", "cross-entropy"] = "squared"
    validation: Literal["k-fold", "loo", "bootstrap"] = "k-fold"
    folds: int = 10
    repeats: int = 10
    threshold: float = 0.5
    specificity: float | None = None

    def arguments(self) -> dict[str, Any]:
        """For `train_predictor`."""
        from positra.predict.catalogue import MODELS

        own: dict[str, dict[str, Any]] = {
            "multi-metric": {"criterion": self.criterion},
            "network": {"grid": self._grid(), "loss": self.loss},
        }
        changed = {"multi-metric": self.criterion != "loo", "network": self.grid or self.loss != "squared"}
        if unused := [name for name in own if changed[name] and name not in self.model]:
            raise InputError(
                f"{' and '.join(f'--{key}' for key in own[unused[0]])} go with --model {unused[0]}. Add that."
            )
        if self.specificity is not None and self.threshold != 0.5:
            raise InputError("both --threshold and --specificity set the threshold. Give one of them.")
        models = [MODELS[name](**own.get(name, {})) for name in dict.fromkeys(self.model)]
        names = "validation", "folds", "repeats", "threshold", "specificity"
        return {"models": models} | {name: getattr(self, name) for name in names}

    def _grid(self) -> dict[str, list[Any]] | None:
        kinds: dict[str, Any] = {
            "hidden": lambda text: list(map(int, text.split("x"))),
            "batch_size": int,
            "epochs": int,
        }
        pairs = {key.replace("-", "_"): text for key, text in pairs_of(self.grid, "--grid", "dropout=0.1,0.3").items()}
        try:
            return {key: list(map(kinds.get(key, float), text.split(","))) for key, text in pairs.items()} or None
        except ValueError:
            raise InputError(
                f"--grid is {' '.join(self.grid)!r}. Give numbers, as in dropout=0.1,0.3 hidden=64x16."
            ) from None
