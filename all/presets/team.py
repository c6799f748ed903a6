"""The preset of players who learn independently: one ordinary preset for each."""

from dataclasses import dataclass, fields, replace
from typing import Any

from all.agents import IndependentMultiagent
from all.core import InputError
from all.core.errors import choose
from all.environments.games.tables import Player
from all.presets.registry import action_kind
from all.presets.run_preset import RunPreset


@dataclass(frozen=True)
class TeamPreset(RunPreset):
    """The settings are the whole run's, and the inherited spaces are the first player's."""

    players: tuple[Player, ...] = ()

    @staticmethod
    def of(preset: RunPreset, players: list[Player]) -> "TeamPreset":
        for player in players:
            kinds = action_kind(preset.action_space), action_kind(player.action_space)
            if kinds[0] != kinds[1]:
                raise InputError(
                    f"all players need one kind of action, but {players[0].name}'s are {kinds[0]} and "
                    f"{player.name}'s {kinds[1]}; a --wrapper can convert them"
                )
        if preset.run.dataset is not None:
            raise InputError("--dataset trains one policy, so in a game it needs --share-policy")
        return TeamPreset(**_own_fields(preset), players=tuple(players))

    def seat_of(self, name: str | None) -> int:
        names = [player.name for player in self.players]
        if name is None:
            raise InputError(f"each player of this run has its own policy; name one as player: {', '.join(names)}")
        return names.index(choose("player", str(name), names))

    def for_seat(self, seat: int) -> RunPreset:
        """A player takes its share of the rows, and so of the steps over which schedules run."""
        player, size, run = self.players[seat], len(self.players), self.run
        steps, schedule_steps = (-(-total // size) for total in (run.steps, run.schedule_steps or run.steps))
        return replace(
            RunPreset(**_own_fields(self)),
            observation_space=player.observation_space,
            action_space=player.action_space,
            run=replace(run, steps=steps, schedule_steps=schedule_steps),
            environment=replace(self.environment, n_envs=self.environment.n_envs // size),
        ).with_frame_space()

    def learner(self) -> Any:
        """Each player's bodies are inside, since the players' rows are apart."""
        presets = {player.name: self.for_seat(seat) for seat, player in enumerate(self.players)}
        return IndependentMultiagent({name: preset.wrap(preset.learner()) for name, preset in presets.items()})

    def wrap(self, agent: Any, noops: bool = True) -> Any:
        return agent

    def check(self) -> None:
        for seat in range(len(self.players)):
            self.for_seat(seat).check()

    def require_fit(self, environment: Any) -> Any:
        before, now = [player.name for player in self.players], environment.player_names
        if before != now:
            environment.close()
            raise InputError(f"this run's players are {before}, but those of {environment.name} are now {now}")
        for seat, player in enumerate(environment.players):
            self.for_seat(seat).require_spaces(environment, player.observation_space, player.action_space)
        return environment


def _own_fields(preset: RunPreset) -> dict[str, Any]:
    return {field.name: getattr(preset, field.name) for field in fields(RunPreset)}
