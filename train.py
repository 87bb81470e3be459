"""The same as `cfm train`."""

import sys

from cfm_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
