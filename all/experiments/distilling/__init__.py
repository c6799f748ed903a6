"""A small decision tree that acts as a trained policy does, written as a rule that people can read."""
