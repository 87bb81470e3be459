"""Finds where a denoiser took texture for noise.

Gravel, grass and stone can pass for noise, both to its measurement and to a denoiser, which sees
only about a hundred pixels at a time. But noise would be all over the picture. So a `rule` and a
small `network` each compare what was removed in one place with what was removed from the rest.
"""

from collections.abc import Callable

import numpy as np

from cfm_jax.inference.texture import network, rule
from cfm_jax.inference.texture.evidence import Blocks, Evidence, describe_blocks

__all__ = ["Blocks", "Evidence", "Finder", "describe_blocks", "share_to_put_back"]

type Finder = Callable[[Evidence], np.ndarray | None]

_NEGLIGIBLE = 0.01  # A share of all that was removed.


def share_to_put_back(evidence: Evidence) -> np.ndarray | None:
    """For each block, the share of what was removed that is texture; None if that is negligible.

    The network is for a blind denoiser, which errs most. It finds more than the rule does, but
    misses some plain cases that are unlike those it has seen.
    """
    removed = evidence.blocks.removed
    back = rule.shares(removed, evidence.blocks.variance, evidence.sigma)
    if evidence.blind:
        back = np.maximum(back, network.shares(evidence))
    return back if np.sum(back**2 * removed) > _NEGLIGIBLE * removed.sum() else None
