"""A trained policy: `load`, `predict` and export. None of it needs an environment."""
