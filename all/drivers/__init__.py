"""When to act and when to learn, written once for replay and once for rollouts."""
