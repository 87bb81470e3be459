"""Muon (Jordan et al., 2024) for convolution kernels, and Adam for the other parameters."""

import collections
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

_WEIGHT_DECAY = 0.1
_UPDATE_RMS = 0.2  # Adam's usual size of update, so that one rate suits both.
_STACKED_KERNELS = optax.contrib.MuonDimensionNumbers(reduction_axis=(1, 2, 3), output_axis=4)


def _orthogonalised_momentum() -> optax.GradientTransformation:
    """Optax's Muon on stacks of kernels of one shape, so that each shape iterates once."""
    muon = optax.contrib.scale_by_muon(weight_dimension_numbers=_STACKED_KERNELS)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        leaves, structure = jax.tree.flatten(gradients)
        updates, momenta, groups = (
            list(leaves),
            jax.tree.leaves(state.mu),
            collections.defaultdict(list),
        )
        for index, leaf in enumerate(leaves):
            groups[leaf.shape].append(index)
        for (*inputs, outputs), members in groups.items():
            stacked, momentum = (jnp.stack([x[i] for i in members]) for x in (leaves, momenta))
            stacked, new = muon.update(stacked, state._replace(mu=momentum))
            stacked *= _UPDATE_RMS * max(math.prod(inputs), outputs) ** 0.5
            for place, index in enumerate(members):
                updates[index], momenta[index] = stacked[place], new.mu[place]
        state = state._replace(
            count=optax.safe_increment(state.count), mu=jax.tree.unflatten(structure, momenta)
        )
        return jax.tree.unflatten(structure, updates), state

    return optax.GradientTransformation(muon.init, update)


def _labels(params: Any) -> Any:
    def label(path: Any, x: jax.Array) -> str:
        outer = path[0].key.startswith(("head", "tail")) or min(x.shape[-2:]) < 4
        return "muon" if x.ndim == 4 and not outer else "adam"

    return jax.tree.map_with_path(label, params)


def muon() -> optax.GradientTransformation:
    """`optax.contrib.muon` at a rate of 1, with the same state, for all but the outer kernels."""
    kernels = optax.chain(
        _orthogonalised_momentum(), optax.add_decayed_weights(_WEIGHT_DECAY), optax.scale(-1)
    )
    return optax.partition({"muon": kernels, "adam": optax.nadam(0.5, b2=0.99)}, _labels)
