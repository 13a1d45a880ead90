"""PEACE's posterior, by Hamiltonian Monte Carlo."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS

from positra.core.typing import Array
from positra.harmonize.mixture import Mode, Parameters, Statistics, log_joint

_Point = dict[str, Any]


def sample(
    data: list[Statistics],
    mode: Mode,
    reference: int,
    units: Array,
    shift_scale: Array,
    *,
    chains: int,
    warmup: int,
    draws: int,
    seed: int,
) -> tuple[Parameters, dict[str, float]]:
    """Draws from all chains, and their diagnostics.

    `units` is each feature's SD, and `shift_scale` the prior mean of the SD of each batch's shifts, in that unit.
    """
    free, sizes = np.arange(len(data)) != reference, np.array([len(part.matrix) for part in data])
    place, shapes = _placing(mode, free, sizes, units)
    with jax.enable_x64(True):
        arrays = [Statistics(jnp.asarray(part.matrix), part.gapped) for part in data]

        def energy(point: _Point) -> Any:
            p, tau, log_jacobian = place(point)
            terms = [
                *(jax.nn.logsumexp(log_joint(part, p, b), axis=0) for b, part in enumerate(arrays)),
                distributions.Normal().log_prob(p.coefficients),
                distributions.Exponential().log_prob(p.sd),
                distributions.Normal(0, tau[:, None]).log_prob(p.shift[free] * units),
                distributions.Exponential(1 / shift_scale[free]).log_prob(tau),
                distributions.HalfCauchy().log_prob(p.scale[free]),
            ]
            return -log_jacobian - sum(term.sum() for term in terms)

        rng = np.random.default_rng(seed)
        starts = {name: rng.normal(size=(chains, *shape)) for name, shape in shapes.items()}
        run = MCMC(
            NUTS(potential_fn=jax.jit(energy), step_size=0.1, max_tree_depth=8),
            num_warmup=warmup,
            num_samples=draws,
            num_chains=chains,
            chain_method="vectorized",
            progress_bar=False,
        )
        run.run(jax.random.PRNGKey(seed), init_params=starts, extra_fields=("diverging",))
        found = Parameters(*map(np.asarray, jax.jit(jax.vmap(lambda point: place(point)[0]))(run.get_samples())))
        divergences = int(np.asarray(run.get_extra_fields()["diverging"]).sum())
    # The classes have no order, so only what a swap of them leaves alone can show convergence.
    parts = found.shift[:, free], found.scale[:, free], found.coefficients.sum(axis=1), found.sd.sum(axis=1)
    watched = np.concatenate([part.reshape(chains, draws, -1) for part in parts], axis=-1)
    r_hat, effective = split_gelman_rubin(watched).max(), np.abs(effective_sample_size(watched)).min()
    return found, {"r_hat": float(r_hat), "effective_draws": float(effective), "divergences": divergences}


def _placing(
    mode: Mode, free: Array, sizes: Array, units: Array
) -> tuple[Callable[[_Point], tuple[Parameters, Any, Any]], dict[str, tuple[int, ...]]]:
    """A map to the parameters from coordinates in which the posterior is near a standard normal, and their shapes.

    The map also gives tau, the SD of each batch's shifts, and its own log Jacobian. Shifts are scaled by their
    posterior given tau, which removes the funnel that appears when a batch has almost no effect.
    """
    best, root, count, features = mode.parameters, np.linalg.cholesky(mode.covariance), free.sum(), len(units)
    centre = np.vstack([best.shift[free], best.coefficients.reshape(-1, features)])
    error, spread = np.sqrt(mode.covariance.diagonal(0, 1, 2).T[:count]), np.eye(len(free))[:, free]
    typical = np.sqrt(np.mean((centre[:count] ** 2 + error**2) * units**2, axis=1))
    odds, odds_error = np.log(best.share / (1 - best.share)), (sizes * best.share * (1 - best.share) + 1) ** -0.5

    def place(point: _Point) -> tuple[Parameters, Any, Any]:
        tau = typical * jnp.exp(point["tau"] / np.sqrt(features))
        prior = (tau[:, None] / (error * units)) ** 2
        width = jnp.sqrt(prior / (1 + prior))
        shifts = point["shift"] * width - centre[:count] / error / (1 + prior)
        linear = centre + (root.transpose(1, 2, 0) * jnp.vstack([shifts, point["coefficients"]])).sum(axis=1)
        log_scale = spread @ (point["scale"] * np.sqrt((1 / sizes[free] + 1 / sizes[~free]) / 2)[:, None])
        log_sd = point["sd"] / np.sqrt(2 * mode.class_sizes[:, None] + 2) - sizes @ log_scale / sizes.sum()
        share = jax.nn.sigmoid(odds + point["share"] * odds_error)
        parameters = Parameters(
            linear[count:].reshape(best.coefficients.shape),
            best.sd * jnp.exp(log_sd),
            spread @ linear[:count],
            best.scale * jnp.exp(log_scale),
            share,
        )
        logs = jnp.log(tau), jnp.log(width), log_sd, log_scale, jnp.log(share * (1 - share))
        return parameters, tau, sum(part.sum() for part in logs)

    shapes = {"tau": (count,), "shift": (count, features), "coefficients": (len(centre) - count, features)}
    return place, shapes | {"scale": (count, features), "sd": (2, features), "share": (len(free),)}
