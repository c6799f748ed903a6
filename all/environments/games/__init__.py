"""PettingZoo's games, as vector environments with a row for each player."""
