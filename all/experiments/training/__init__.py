"""Training one run. `assembly.py` builds its parts, and `loop.py` drives them."""
