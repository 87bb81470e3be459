"""The user's cache folder."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Where downloads, prepared data sets and compiled graphs are kept."""
    return Path(os.environ.get("CFM_CACHE_DIR") or platformdirs.user_cache_dir("cfm-jax"))
