"""Small tables with known batch effects, for the harmonizers' tests."""

import numpy as np
import pandas as pd

from positra import ComBat, CovBat, GAMComBat, LongitudinalComBat

SHIFT, SCALE = {"a": 0.0, "b": 0.5, "c": -0.3}, {"a": 1.0, "b": 1.6, "c": 0.7}
MODELS = {
    "combat": lambda **options: ComBat("site", **options),
    "nonparametric": lambda **options: ComBat("site", shrinkage="nonparametric", **options),
    "unshrunk": lambda **options: ComBat("site", shrinkage="none", **options),
    "gam": lambda **options: GAMComBat("site", smooth="age", **options),
    "longitudinal": lambda **options: LongitudinalComBat("site", subject="id", **options),
    "covbat": lambda **options: CovBat("site", **options),
}


def sites(seed=0, scans=120, features=6):
    """Three scans a person. Site shifts and scales the noise, and each feature rises 0.02 a year."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"id": [f"{i // 3:03}" for i in range(scans)], "site": rng.permutation(list("abc") * (scans // 3))}
    )
    table = table.assign(age=rng.uniform(50, 90, scans).round(1), sex=rng.choice(["F", "M"], scans))
    shift, scale = (table.site.map(effects).to_numpy()[:, None] for effects in (SHIFT, SCALE))
    values = 0.02 * table[["age"]].to_numpy() + shift * rng.uniform(0.8, 1.2, features)
    values += 0.1 * scale * rng.normal(size=(scans, features))
    return table.join(pd.DataFrame(values.round(4)).add_prefix("f"))


def bimodal(seed=0, scans=300, features=8):
    """20% of batch a and 70% of batch b are positive. Returns the table, its true values and the shifts."""
    rng = np.random.default_rng(seed)
    second, age = np.arange(scans) >= scans // 2, rng.normal(70, 8, scans)
    positive = rng.random(scans) < np.where(second, 0.7, 0.2)
    mean = 1.1 + positive[:, None] * rng.uniform(0.6, 0.9, features) + 0.004 * (age[:, None] - 70)
    noise = np.where(positive, 0.15, 0.07)[:, None] * rng.normal(size=(scans, features))
    shift = rng.normal(0.15, 0.05, features)
    values = mean + np.where(second[:, None], shift + 1.4 * noise, noise)
    table = pd.DataFrame({"site": np.where(second, "b", "a"), "age": age, "sex": rng.choice(["F", "M"], scans)})
    return table.join(pd.DataFrame(values).add_prefix("f")), mean + noise, shift
