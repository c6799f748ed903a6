"""Logs with named columns. pandas reads the files, so this package is imported only once a table is met."""

from all.core.extras import optional

optional("pandas", "offline")
