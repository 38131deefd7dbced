"""`python -m openclaw_jax`."""

import sys

from openclaw_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
