"""Which features a model leans on."""

import numpy as np
import pandas as pd

from positra.core.chunks import run_chunks
from positra.core.typing import Array
from positra.predict import splits
from positra.predict.base import LinearModel
from positra.predict.network import NetworkModel
from positra.predict.predictor import Recipe, Rows
from positra.predict.validation import INNER_FOLDS, Plan, Validation
from positra.stats.concordance import concordance

_SHUFFLES, _MOST_ROWS = 5, 200


def importance(recipe: Recipe, fitted: Recipe, data: Rows, plan: Plan, validation: Validation) -> pd.DataFrame:
    """One row per column, the most important first. ``importance`` is never negative but for a permutation's.

    A linear model gives its ``coefficient`` per SD, and the ``frequency`` with which each feature is selected. Other
    models are explained on held-out rows: the network by integrated gradients, and the rest by permutation.
    """
    model = fitted.model
    if isinstance(model, LinearModel):
        coefficient = model.coef_ * model.target_[1]
        in_folds = np.mean([one.selected for one in validation.tested if one.selected is not None], axis=0)
        table = {"importance": abs(coefficient), "coefficient": coefficient, "per_unit": coefficient / model.sd_}
        table["frequency"] = getattr(model, "frequency_", in_folds)
    else:
        rng = np.random.default_rng(plan.seed)
        folds = splits.k_fold(data.subject, plan.strata, INNER_FOLDS, rng)
        tests = [np.sort(rng.permutation(split.test)[:_MOST_ROWS]) for split in folds]
        size = model.together()
        parts = run_chunks(
            lambda chunk: recipe.fit(data, [split.train for split in folds[chunk]]),
            len(folds),
            size=size,
            step="Explaining",
        )
        models = [one for part in parts for one in part]
        held_out = [
            (one.model, rows, one.inputs(data.x, data.scans, rows)) for one, rows in zip(models, tests, strict=True)
        ]
        if isinstance(model, NetworkModel):
            shares = np.vstack(
                [
                    one.integrated_gradients(x, data.outcome.horizon)
                    for one, _, x in held_out
                    if isinstance(one, NetworkModel)
                ]
            )
            z = np.vstack([one.standardize(x) for one, _, x in held_out])
            table = {
                "importance": abs(shares).mean(axis=0),
                "mean_attribution": shares.mean(axis=0),
                "direction": np.sign((shares * z).sum(axis=0)),
            }
        else:
            ordering = next(iter(data.outcome.orderings.values()))

            def loss(chunk: slice) -> float:
                blocks, own = [], np.random.default_rng(plan.seed)
                for one, rows, x in held_out:
                    changed = np.tile(x, (_SHUFFLES, 1))
                    changed[:, chunk] = np.vstack([own.permutation(x[:, chunk]) for _ in range(_SHUFFLES)])
                    blocks += [(rows, score) for score in one.decision_function(changed).reshape(_SHUFFLES, -1)]
                return concordance(ordering, blocks).value

            values: Array = np.array(run_chunks(loss, data.x.shape[1], size=1, step="Explaining"))
            table = {"importance": loss(slice(0, 0)) - values}
    frame = pd.DataFrame({"name": recipe.coding.columns} | table)
    return frame.sort_values(
        [name for name in ("importance", "frequency") if name in frame], ascending=False, ignore_index=True
    )
