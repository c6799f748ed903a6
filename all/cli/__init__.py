"""The `all` command line. Heavy packages are imported by the command that needs them."""

from all.cli.entry import main
from all.installation import require_sole_owner

require_sole_owner()  # again, since autonomous-learning-library may have replaced all/__init__.py

__all__ = ["main"]
