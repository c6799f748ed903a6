"""PettingZoo's games, as the same batches of rows that any environment gives."""
