"""``python -m deepmix``: the ``deepmix`` command."""

import sys

from deepmix._cli import main

if __name__ == "__main__":
    sys.exit(main())
