"""`python -m cfm_jax` is the `cfm` command."""

import sys

from cfm_jax.cli import main

sys.exit(main())
