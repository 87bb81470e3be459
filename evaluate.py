"""The same as `cfm evaluate`."""

import sys

from cfm_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
