"""What is said of a game's players."""

import pytest

from all import train
from all.core import InputError
from all.environments.settings import GameSettings
from all.environments.source import Source
from all.experiments.opponents import Opponents
from tests.games.games import Relay

BRIEF = {"steps": 60, "n_envs": 6, "n_steps": 5, "hidden": [4], "quiet": True}


class Paced(Relay):
    """Each step that a player takes wears it by 2, and only `whole` succeeds."""

    def step(self, actions):
        *rest, infos = super().step(actions)
        return *rest, {name: {"wear": 2.0 * (name in actions), "success": name == "whole"} for name in infos}

    def state(self):
        return self.clock


@pytest.mark.parametrize("share_policy", [False, True])
def test_every_player_has_as_many_episodes_with_its_own_measures(share_policy, tmp_path):
    measures = {"cost": "wear", "cost_limit": 99, "log_info": "wear", "best_by": "success"}
    run = train("ppo", Paced, share_policy=share_policy, eval_episodes=1, out=tmp_path, **measures, **BRIEF)
    evaluation = run.summary["evaluation"]
    assert evaluation["played_by"] == ["early", "whole", "late"]
    assert (evaluation["measures"]["wear"], evaluation["measures"]["success"]) == ([4, 10, 4], [0, 1, 0])
    assert run.evaluate(10).played_by.count("late") == 4


def test_a_sampling_policy_meets_itself_sampling_and_its_report_says_whom_it_played(tmp_path):
    name = "pettingzoo:classic/tictactoe-v3"
    run = train("ppo", name, share_policy=True, eval_episodes=0, out=tmp_path, **BRIEF)
    game = Source(name).build(GameSettings(2, share_policy=True))
    for sampled in False, True:
        opponents = Opponents(run.player(sampled=sampled).agent, lambda agent: agent, game, in_training=False)
        assert [each.deterministic for each in opponents._agents.values()] == [not sampled] * 2
    page = run.report(tmp_path / "page.html", episodes=4).read_text()
    assert "against random players" in page and "Mean return of player_2" in page


def test_mappo_takes_a_games_class_and_independent_players_take_no_init(tmp_path):
    run = train("mappo", Paced, eval_episodes=0, out=tmp_path / "first", **BRIEF)
    assert run.config["settings"]["central_critic"]
    plain = train("ppo", Paced, share_policy=True, eval_episodes=0, out=tmp_path / "plain", **BRIEF)
    with pytest.raises(InputError, match="needs --share-policy"):
        train("ppo", Paced, init=plain.path, out=tmp_path / "next", **BRIEF)
