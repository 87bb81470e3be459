"""The training step, data-parallel over every device of every host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cfm_jax import models
from cfm_jax.training.task import Task
from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.sample import Sample


class State(NamedTuple):
    """What a step changes."""

    variables: models.Variables
    optimizer: Any


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec(*axes))


def _split_over_devices(batch: Any) -> Any:
    return jax.lax.with_sharding_constraint(batch, _sharding("data"))


def replicate(tree: Any) -> Any:
    """Puts a copy of arrays that every host holds on every device."""
    return jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(_sharding(), np.asarray(x)), tree
    )


def make_batches(task: Task, size: int) -> Callable[[Pool, int, int], Sample]:
    """`(pool, seed, batch number) -> patches`, the same however many devices share them.

    This is compiled apart from the step, so training, validation and every network share it.
    """

    def batch(pool: Pool, seed: int, number: int) -> Sample:
        key, parts, start = jax.random.fold_in(jax.random.key(seed), number), [], 0
        for sampler, count in filter(lambda pair: pair[1], task.samplers(size)):
            indices = _split_over_devices(jnp.arange(start, start + count))
            keys, start = jax.vmap(jax.random.fold_in, (None, 0))(key, indices), start + count
            parts.append(jax.vmap(lambda key, draw=sampler: draw(Draws(key), pool))(keys))
        return _split_over_devices(jax.tree.map(lambda *x: jnp.concatenate(x), *parts))

    return jax.jit(batch)


def make_step(
    task: Task,
    optimizer: optax.GradientTransformation,
    config: models.Config,
    compute: models.Compute,
) -> Callable[[State, models.Variables, Sample, float], tuple[State, Array]]:
    """`(state, task.frozen, patches, learning rate) -> (state, loss)`.

    A step that is not finite leaves the state as it was, and gives NaN as its loss.
    """
    module = models.build(config, compute)

    def step(state: State, frozen: Any, patches: Sample, rate: float) -> tuple[State, Array]:
        batch = task.prepare(frozen, _split_over_devices(patches))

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
        finite = jnp.isfinite(
            loss + rate + optax.tree.norm(gradients) + optax.tree.norm(statistics)
        )
        return optax.tree.where(finite, new, state), jnp.where(finite, loss, jnp.nan)

    return jax.jit(step, donate_argnums=0, out_shardings=_sharding())


def make_report(
    task: Task, config: models.Config, compute: models.Compute
) -> Callable[[models.Variables, models.Variables, Sample], Any]:
    """`(variables, task.frozen, patches) -> task.report`."""
    module = models.build(config, compute)

    def report(variables: models.Variables, frozen: Any, patches: Sample) -> Any:
        batch = task.prepare(frozen, _split_over_devices(patches))
        return task.report(lambda *inputs: module.apply(variables, *inputs), batch)

    return jax.jit(report, out_shardings=_sharding())
