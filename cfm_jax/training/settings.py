"""Everything that decides a training run's result."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax

from cfm_jax import checkpoints, models
from cfm_jax.checkpoints import Checkpoint
from cfm_jax.training import pruning, recipes
from data_pipelines.errors import InputError

# Their defaults depend on the machine or on --init, so a resumed run keeps what it started with.
_DERIVED = ("recipe", "noise", "denoiser", "batch", "patch", "rate")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of `cfm train`. Empty and zero values are filled in by `completed`."""

    model: str = "cfmnet"
    preset: str = ""
    config: dict[str, object] = dataclasses.field(default_factory=dict)
    recipe: str = ""
    noise: str = ""
    sigma: float | None = None
    data: tuple[str, ...] = ("bsds500",)
    scenes: int = 0
    steps: int = 0
    minutes: float = 0.0
    batch: int = 0
    patch: int = 0
    rate: float = 0.0
    decay: float = 0.9
    seed: int = 0
    init: str = ""
    denoiser: str = ""

    @functools.cached_property
    def chosen_recipe(self) -> recipes.Recipe:
        """The recipe for this model on this machine."""
        return recipes.choose(
            self.recipe,
            confidence=self.model == "confidence",
            accelerator=jax.default_backend() != "cpu",
            decay=self.decay,
        )

    def completed(self) -> tuple["Settings", Checkpoint]:
        """These settings checked and with their defaults, and the network that they start from."""
        if self.steps and self.minutes:
            raise InputError("give --steps or --minutes, not both")
        if not 0 <= self.decay <= 1:
            raise InputError(f"--decay is a share of the run, from 0 to 1, not {self.decay}")
        start = checkpoints.restore(self.init) if self.init else self._untrained()
        both = start.blind_sigma is not None and self.sigma is None
        filled = dataclasses.replace(
            self,
            recipe=self.recipe or ("paper" if self.preset.startswith("paper") else "fast"),
            noise=self.noise or ("camera" if start.blind else "both" if both else "known"),
            denoiser=self.denoiser or ("small" if self.model == "confidence" else ""),
        )
        if self.init and (self.preset or self.config or models.name_of(start.config) != self.model):
            # Training folds BatchNorm away, and that makes it no other network.
            wanted, found = (
                (type(x), dataclasses.asdict(x) | {"batch_norm": None})
                for x in (self._config(), start.config)
            )
            start = start if wanted == found else self._pruned(start)
        if filled.sigma is not None and filled.noise != "known":
            raise InputError("--sigma fixes the level of known noise, not of camera noise")
        recipe = filled.chosen_recipe
        gentle = 0.3 if self.init and filled.recipe == "fast" else 1.0
        filled = dataclasses.replace(
            filled,
            steps=self.steps or (0 if self.minutes else recipe.steps),
            batch=self.batch or recipe.batch,
            patch=self.patch or recipe.patch,
            rate=self.rate or recipe.rate * gentle,
        )
        if filled.patch % start.config.multiple:
            raise InputError(f"--patch must be a multiple of {start.config.multiple}")
        blind_sigma = {
            "known": None,
            "camera": start.blind_sigma or models.UNKNOWN_SIGMA,
            "both": models.UNKNOWN_SIGMA,
        }[filled.noise]
        blind = filled.noise == "camera"
        return filled, dataclasses.replace(start, blind=blind, blind_sigma=blind_sigma)

    def continuing(self, stored: Mapping[str, Any]) -> "Settings":
        """These settings, with the defaults that a stored run was given when it started."""
        derived = _DERIVED if self.minutes else (*_DERIVED, "steps")
        return dataclasses.replace(self, **{x: getattr(self, x) or stored[x] for x in derived})

    def _config(self) -> models.Config:
        presets = models.PRESETS[self.model]
        if (preset := self.preset or next(iter(presets))) not in presets:
            raise InputError(f"{self.model} has the presets {', '.join(presets)}, not {preset}")
        try:
            return models.make_config(self.model, dataclasses.asdict(presets[preset]) | self.config)
        except (TypeError, ValueError) as error:
            raise InputError(f"--config: {error}") from error

    def _pruned(self, large: Checkpoint) -> Checkpoint:
        small = self._untrained()
        variables = pruning.prune(large.config, large.variables, small.config, small.variables)
        if variables is None:
            raise InputError(f"{self.init}: not the network that --model and --preset name")
        return dataclasses.replace(large, config=small.config, variables=variables)

    def _untrained(self) -> Checkpoint:
        config = self._config()
        # Each shape of kernel compiles its own draw, which is quickest on CPU with this generator.
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            key = jax.random.key(self.seed, impl="rbg")
            return Checkpoint(config, jax.device_get(models.initialise(config, key)))
