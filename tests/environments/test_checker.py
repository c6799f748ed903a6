import gymnasium

from all.environments.settings import EnvironmentSettings
from all.environments.source import Source


def test_gymnasiums_checker_is_no_memory_that_outlives_an_episode():
    environment = Source(lambda: gymnasium.make("FrozenLake-v1")).build(EnvironmentSettings())
    environment.start(0)
    assert environment.history.habits.carries_over == ""
