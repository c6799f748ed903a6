"""Logged episodes, from the files that people have to the rows that replay holds."""

from all.datasets.dataset import Dataset
from all.datasets.minari_writer import write_minari
from all.datasets.reading import read_dataset

__all__ = ["Dataset", "read_dataset", "write_minari"]
