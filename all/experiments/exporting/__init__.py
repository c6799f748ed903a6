"""A policy as a file that works without this library."""
