"""`python -m nbdnn`."""

import sys

from nbdnn.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
