"""The training step: one jitted function, data-parallel over every device of every host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from cfm_jax import models
from cfm_jax.training.settings import Settings
from cfm_jax.training.tasks import Task
from data_pipelines.draws import Draws
from data_pipelines.pool import Pool

# What batches are made from: the images, and the task's frozen arrays.
Source = tuple[Pool, models.Variables]


class State(NamedTuple):
    """What a step changes."""

    variables: models.Variables
    optimizer: Any


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec(*axes))


def replicate(tree: Any) -> Any:
    """Puts a copy of arrays that every host holds on every device."""
    return jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(_sharding(), np.asarray(x)), tree
    )


def draw_batch(task: Task, source: Source, key: Array, size: int) -> Any:
    """Patches that depend on the key alone, however many devices share them."""
    pool, frozen = source
    indices = jax.lax.with_sharding_constraint(jnp.arange(size), _sharding("data"))
    batch = jax.vmap(lambda i: task.sample(Draws(jax.random.fold_in(key, i)), pool))(indices)
    # The barrier stops XLA from synthesising the noise again inside each of its consumers.
    batch = jax.lax.optimization_barrier(jax.lax.with_sharding_constraint(batch, _sharding("data")))
    return task.prepare(frozen, batch)


def make_step(
    task: Task, settings: Settings, config: models.Config, compute: models.Compute
) -> Callable[[State, Source, int, float], tuple[State, Array]]:
    """`(state, source, step number, learning rate) -> (state, loss)`.

    A step that is not finite leaves the state as it was, and gives NaN as its loss.
    """
    module, optimizer = models.build(config, compute), settings.chosen_recipe.optimizer

    def step(state: State, source: Source, number: int, rate: float) -> tuple[State, Array]:
        key = jax.random.fold_in(jax.random.key(settings.seed), number)
        batch = draw_batch(task, source, key, settings.batch)

        def objective(params: Any) -> tuple[Array, dict[str, Any]]:
            statistics: dict[str, Any] = {}

            def network(*inputs: Array) -> Any:
                variables = {**state.variables, "params": params}
                output, changed = module.apply(variables, *inputs, mutable=["batch_stats"])
                statistics.update(changed)
                return output

            return task.loss(network, batch), statistics

        params = state.variables["params"]
        (loss, statistics), gradients = jax.value_and_grad(objective, has_aux=True)(params)
        updates, moments = optimizer.update(gradients, state.optimizer, params)
        params = optax.apply_updates(params, optax.tree.scale(rate, updates))
        new = State({**statistics, "params": params}, moments)
        finite = jnp.isfinite(loss + optax.tree.norm((gradients, new.variables)))
        return optax.tree.where(finite, new, state), jnp.where(finite, loss, jnp.nan)

    return jax.jit(step, donate_argnums=0, out_shardings=_sharding())


def make_report(
    task: Task, config: models.Config, compute: models.Compute, size: int
) -> Callable[[models.Variables, Source, int], Any]:
    """`(variables, source, batch number) -> task.report`, on the same patches in every run."""
    module = models.build(config, compute)

    def report(variables: models.Variables, source: Source, number: int) -> Any:
        batch = draw_batch(
            task, source, jax.random.fold_in(jax.random.key(2**31 - 1), number), size
        )
        return task.report(lambda *inputs: module.apply(variables, *inputs), batch)

    return jax.jit(report, out_shardings=_sharding())
