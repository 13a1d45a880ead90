"""The conversion study's run (10 x 10 folds of 229 x 44, 100 epochs) beside a plain PyTorch loop on the same cores.

    uv run python benchmarks/network_speed.py PYTHON_WITH_TORCH

Our time includes importing JAX and compiling. PyTorch's folds are spread over a process for each core, with one
thread each.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np


def torch_fold(job: tuple[np.ndarray, np.ndarray, np.ndarray, int]) -> np.ndarray:
    import torch
    from torch import nn

    x, y, train, seed = job
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    z = torch.tensor((x - x[train].mean(axis=0)) / x[train].std(axis=0), dtype=torch.float32)
    inputs, targets = z[train], torch.tensor(y[train], dtype=torch.float32)
    hidden = [
        part
        for a, b in ((44, 256), (256, 32))
        for part in (nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU(), nn.Dropout(0.3))
    ]
    network = nn.Sequential(*hidden, nn.Linear(32, 1), nn.Sigmoid())
    adam = torch.optim.Adam(network.parameters(), lr=3e-4, weight_decay=1e-4)
    for _ in range(100):
        for batch in torch.randperm(len(inputs)).split(8):
            adam.zero_grad()
            nn.functional.mse_loss(network(inputs[batch])[:, 0], targets[batch]).backward()
            adam.step()
    return network.eval()(z)[:, 0].detach().numpy()


def peer(path: str) -> None:
    data, start = np.load(path), time.perf_counter()
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        scores = list(pool.map(torch_fold, [(data["x"], data["y"], train, i) for i, train in enumerate(data["train"])]))
    np.savez(path, scores=scores, seconds=time.perf_counter() - start)


def main(python: str) -> None:
    from harness import row
    from sklearn.metrics import roc_auc_score

    import positra
    from positra.predict.features import Coding
    from positra.predict.outcome import Outcome
    from positra.predict.predictor import Recipe, Rows
    from positra.predict.validation import Plan

    equations = {name: positra.centiloid_equation(name, "pup", "cg") for name in ("PiB", "florbetapir")}
    cutoffs = {name: one.cutoff for name, one in equations.items()}
    cohort = positra.conversion_cohort(positra.simulate_cohort(4000).scans, cutoffs, equations=equations)
    rows = [
        *cohort.table.index[cohort.table["converter"] == 1][:53],
        *cohort.table.index[cohort.table["converter"] == 0][:176],
    ]
    table, coding = cohort.table.loc[rows], Coding.learn(cohort.table, cohort.feature_sets["regional"])
    x, y, everyone = coding.matrix(table), table["converter"].to_numpy(), np.arange(229)
    data = Rows(x, None, Outcome("binary", y, np.zeros(229)), everyone)
    plan, start = Plan.draw(data, y.astype(int), "k-fold", 10, 10, 0.5, None, 0), time.perf_counter()
    ours = [one.score for one in plan.test(Recipe(positra.NetworkModel(), coding), data, plan.main)]
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            path := Path(folder, "run.npz"), x=x, y=y, train=[np.isin(everyone, split.train) for split in plan.main]
        )
        subprocess.run([python, __file__, "--peer", path], check=True)
        found = dict(np.load(path))
    theirs = [scores[split.test] for scores, split in zip(found["scores"], plan.main, strict=True)]
    row("", "Seconds", "Ratio", "Mean AUROC of the folds", header=True)
    for name, taken, scores in (("Positra", seconds, ours), ("PyTorch", found["seconds"], theirs)):
        auroc = np.mean([roc_auc_score(y[split.test], own) for split, own in zip(plan.main, scores, strict=True)])
        row(name, f"{taken:.1f}", f"{taken / seconds:.1f}", f"{auroc:.3f}")


if __name__ == "__main__":
    peer(sys.argv[2]) if sys.argv[1] == "--peer" else main(sys.argv[1])
