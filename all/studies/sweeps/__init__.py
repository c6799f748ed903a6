"""`all sweep`: many runs, on this machine's cores or on Slurm."""
