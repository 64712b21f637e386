"""`python -m jaxrl` is the `jaxrl` command."""

import os
import sys

# Python puts the working folder first, where a file of a run that was sent could stand in for any library.
if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
    del sys.path[0]

from jaxrl.cli.main import main

sys.exit(main())
