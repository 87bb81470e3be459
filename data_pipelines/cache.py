"""The user's cache folder."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Where downloads, prepared data sets and compiled graphs are kept."""
    if folder := os.environ.get("CFM_CACHE_DIR"):
        return Path(folder)
    import platformdirs

    return platformdirs.user_cache_path("cfm-jax")
