"""Between runs and datasets: filling replay, collecting, and estimating a policy's value."""
