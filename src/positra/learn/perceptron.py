"""A multilayer perceptron: each hidden layer is linear, batch norm, ReLU and dropout, in that order."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from positra.core.typing import Array
from positra.learn.trainer import Loss, uniform

_EPSILON = 1e-5


def initial(inputs: int, hidden: Sequence[int], rng: np.random.Generator) -> list[dict[str, Array]]:
    """Weights uniform within one over the root of the fan-in. Batch norm stands in for a hidden layer's bias."""
    layers = [
        {"weights": rng.uniform(-1, 1, (a, b)) / np.sqrt(a), "gain": np.ones(b), "bias": np.zeros(b)}
        for a, b in pairwise([inputs, *hidden, 1])
    ]
    del layers[-1]["gain"]
    return [{name: values.astype(np.float32) for name, values in layer.items()} for layer in layers]


@cache
def objective(name: str) -> Loss:
    """``brier`` (squared error of a probability), ``cross-entropy``, ``squared`` or ``cox``, on (x, y, time)."""

    def loss(layers: Any, batch: tuple[Any, ...], settings: Mapping[str, Any], salt: Any) -> Any:
        (x, y, time), keep = batch, 1 - settings["dropout"]
        for depth, layer in enumerate(layers[:-1]):
            x = x @ layer["weights"]
            x = x - x.mean(axis=0)
            x = jax.nn.relu(x * (layer["gain"] * jax.lax.rsqrt((x**2).mean(axis=0) + _EPSILON)) + layer["bias"])
            x = jnp.where(uniform(salt + depth, x.shape) < keep, x / keep, 0)
        score = (x * layers[-1]["weights"][:, 0]).sum(axis=1) + layers[-1]["bias"][0]
        if name == "cox":
            return (y * (jax.nn.logsumexp(jnp.where(time >= time[:, None], score, -1e30), axis=1) - score)).mean()
        if name == "cross-entropy":
            return (jax.nn.softplus(score) - y * score).mean()
        return (((jax.nn.sigmoid(score) if name == "brier" else score) - y) ** 2).mean()

    return loss


def folded(layers: list[dict[str, Array]], x: Array) -> list[tuple[Array, Array]]:
    """Plain weights and biases, with each batch norm fixed at its statistics over the training data `x`."""
    plain = []
    for layer in layers[:-1]:
        linear = x @ layer["weights"]
        factor = layer["gain"] / np.sqrt(linear.var(axis=0) + _EPSILON)
        plain.append((layer["weights"] * factor, layer["bias"] - linear.mean(axis=0) * factor))
        x = np.maximum(linear * factor + plain[-1][1], 0)
    return [*plain, (layers[-1]["weights"].astype(float), layers[-1]["bias"].astype(float))]
