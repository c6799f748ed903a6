"""Many runs: sweeps, searches, statistics and plots."""
