"""Between runs and datasets: filling the replay buffer, collecting, and estimating a policy's value."""
