"""Tables with a known link between features and outcome."""

import numpy as np
import pandas as pd


def shifted(seed=0, rows=90, features=8, shift=1.0, scans=1):
    """Half of the people have the event, and their first three features are shifted. Repeated scans are much alike."""
    rng = np.random.default_rng(seed)
    person = np.arange(rows) // scans
    y = rng.permutation(np.arange(person[-1] + 1) % 2)[person]
    x = rng.normal(size=(person[-1] + 1, features))[person] + 0.2 * (scans > 1) * rng.normal(size=(rows, features))
    x[:, :3] += shift * y[:, None]
    table = pd.DataFrame(x).add_prefix("f").assign(y=y)
    return table.assign(patient=[f"{i:03}" for i in person]) if scans > 1 else table


def survival(seed=0, rows=200):
    """The hazard is 0.2 exp(f0 - 0.5 f1), and follow-up ends at random."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4))
    event, end = rng.exponential(5 / np.exp(x[:, 0] - 0.5 * x[:, 1])), rng.uniform(1, 12, rows)
    return pd.DataFrame(x).add_prefix("f").assign(y=(event <= end) * 1, years=np.minimum(event, end))
