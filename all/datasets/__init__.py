"""Offline datasets: reading, checking and writing logged episodes."""

from all.datasets.checking import check_dataset
from all.datasets.dataset import Dataset
from all.datasets.minari_writer import write_minari
from all.datasets.reading import read_dataset
from all.datasets.schema import Schema

__all__ = ["Dataset", "Schema", "check_dataset", "read_dataset", "write_minari"]
