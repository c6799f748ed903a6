"""Logging and progress output during training."""
