"""Logged experience, from files or arrays."""
