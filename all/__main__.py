import sys

from all.cli import main

sys.exit(main())
