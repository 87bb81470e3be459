"""Everything that decides a training run's result."""

import dataclasses
import functools

import jax

from cfm_jax import checkpoints, models
from cfm_jax.checkpoints import Checkpoint
from cfm_jax.training import recipes
from data_pipelines.datasets import TEST_SETS
from data_pipelines.errors import InputError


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
    steps: int = 0
    minutes: float = 0.0
    batch: int = 0
    patch: int = 0
    rate: float = 0.0
    seed: int = 0
    init: str = ""
    denoiser: str = ""

    @functools.cached_property
    def chosen_recipe(self) -> recipes.Recipe:
        """The recipe for this model on this machine."""
        return recipes.choose(
            self.recipe,
            confidence=self.model == "confidence",
            blind=self.noise == "camera",
            accelerator=jax.default_backend() != "cpu",
        )

    def completed(self) -> tuple["Settings", Checkpoint]:
        """These settings checked and with their defaults, and the network that they start from."""
        if self.steps and self.minutes:
            raise InputError("give --steps or --minutes, not both")
        if tested := [spec for spec in self.data if spec.partition(":")[0] in TEST_SETS]:
            raise InputError(
                f"{tested[0]} is a test set, and training on it would spoil its scores"
            )
        start = checkpoints.restore(self.init) if self.init else self._untrained()
        filled = dataclasses.replace(
            self,
            recipe=self.recipe or ("paper" if self.preset.startswith("paper") else "fast"),
            noise=self.noise or ("camera" if start.blind else "known"),
            denoiser=self.denoiser or ("small" if self.model == "confidence" else ""),
        )
        if self.init and (self.preset or self.config or models.name_of(start.config) != self.model):
            given = dataclasses.replace(self._config(), batch_norm=start.config.batch_norm)
            if given != start.config:
                raise InputError(f"{self.init}: not the network that --model and --preset name")
        if filled.sigma is not None and filled.noise == "camera":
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
        return filled, dataclasses.replace(start, blind=filled.noise == "camera")

    def _config(self) -> models.Config:
        presets = models.PRESETS[self.model]
        if (preset := self.preset or next(iter(presets))) not in presets:
            raise InputError(f"{self.model} has the presets {', '.join(presets)}, not {preset}")
        try:
            return models.make_config(self.model, dataclasses.asdict(presets[preset]) | self.config)
        except (TypeError, ValueError) as error:
            raise InputError(f"--config: {error}") from error

    def _untrained(self) -> Checkpoint:
        config = self._config()
        # Each shape of kernel compiles its own draw, and the default generator compiles slowly.
        return Checkpoint(config, models.initialise(config, jax.random.key(self.seed, impl="rbg")))
