"""Parallel and turn-based games behind one call shape. A seat is a player's place in `possible_agents`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gymnasium import Space

from all.core import InputError
from all.environments.conversion import Misfit


class Player(NamedTuple):
    name: str
    observation_space: Space
    action_space: Space


class Row(NamedTuple):
    """What one player is told. `reward` is all that has come since it was last told anything."""

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Any

    @property
    def is_last(self) -> bool:
        return bool(self.terminated or self.truncated)


Report = dict[int, Row]  # by seat: those who must move now, and those who have just left


class Table:
    """One live game."""

    def __init__(self, game: Any) -> None:
        if not getattr(game, "possible_agents", None):
            raise InputError("a game must list its players in possible_agents")
        self.game, self.names = game, list(game.possible_agents)
        self._seats = {name: seat for seat, name in enumerate(self.names)}

    def players(self) -> list[Player]:
        return [
            Player(str(name), self.game.observation_space(name), self.game.action_space(name)) for name in self.names
        ]

    def deal(self, seed: int | None) -> Report:
        raise NotImplementedError

    def play(self, moves: dict[int, Any]) -> Report:
        raise NotImplementedError

    def _seat(self, name: Any) -> int:
        if name not in self._seats:
            raise Misfit(f"the player {name!r} is not among the possible_agents, {self.names}")
        return self._seats[name]


class ParallelTable(Table):
    def deal(self, seed: int | None) -> Report:
        pair = self.game.reset(seed=seed)
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise Misfit(f"reset must give (observations, infos), got {pair!r:.80}")
        self._playing: dict[Any, Any] = {}  # the latest observation of each player who is still in
        self._gone: set[Any] = set()
        return self._report(pair[0], {}, {}, {}, pair[1])

    def play(self, moves: dict[int, Any]) -> Report:
        results = self.game.step({self.names[seat]: moves[seat] for seat in sorted(moves)})
        if not isinstance(results, tuple) or len(results) != 5:
            raise Misfit(
                f"step must give (observations, rewards, terminations, truncations, infos), got {results!r:.80}"
            )
        return self._report(*results)

    def _report(self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> Report:
        report, staying = {}, set(self.game.agents)
        for name in dict.fromkeys([*self._playing, *self.game.agents]):
            if name in self._gone:
                continue
            truncated = truncations.get(name, False)
            terminated = terminations.get(name, False) or (name not in staying and not truncated)
            if name in observations:
                self._playing[name] = observations[name]
            elif not (terminated or truncated) or name not in self._playing:
                raise Misfit(f"the player {name!r} is in the game, but has no observation")
            row = Row(self._playing[name], rewards.get(name, 0.0), terminated, truncated, infos.get(name, {}))
            if row.is_last:
                row = _kept(row)
                self._gone.add(name)
                del self._playing[name]
            report[self._seat(name)] = row
        return report


class TurnTable(Table):
    def deal(self, seed: int | None) -> Report:
        self.game.reset(seed=seed)
        return self._report()

    def play(self, moves: dict[int, Any]) -> Report:
        (move,) = moves.values()
        self.game.step(move)
        return self._report()

    def _report(self) -> Report:
        report: Report = {}
        while self.game.agents:
            seat, row = self._seat(self.game.agent_selection), Row(*self.game.last())
            if seat in report:  # it has been dismissed, and this game does not take such players off its list
                break
            report[seat] = _kept(row) if row.is_last else row
            if not row.is_last:
                break
            self.game.step(None)
        return report


class Tables:
    """Games in one process. Each method takes, and gives, one entry for each; `None` is "leave it alone".

    `rebuild` makes a new game for each deal, for simulators whose past outlives a reset.
    """

    def __init__(self, factories: Sequence[Callable[[], Any]], rebuild: bool = False) -> None:
        self._factories, self._rebuild = factories, rebuild
        self.tables = [_table_for(factory()) for factory in factories]
        if len({id(table.game) for table in self.tables}) < len(self.tables):
            raise InputError("the factory gives the same game each time, and must build a new one")

    def spaces(self) -> list[Player]:
        return self.tables[0].players()

    def reset(self, options: Sequence[dict[str, Any] | None]) -> list[Report | None]:
        for index, chosen in enumerate(options):
            if chosen and self._rebuild:
                self.tables[index].game.close()
                self.tables[index] = _table_for(self._factories[index]())
        return [table.deal(**chosen) if chosen else None for table, chosen in zip(self.tables, options, strict=True)]

    def step(self, moves: Sequence[dict[int, Any] | None]) -> list[Report | None]:
        return [table.play(own) if own else None for table, own in zip(self.tables, moves, strict=True)]

    def close(self) -> None:
        for table in self.tables:
            table.game.close()


def is_turn_based(game: Any) -> bool:
    from pettingzoo import AECEnv

    return isinstance(game, AECEnv)


def _table_for(game: Any) -> Table:
    return TurnTable(game) if is_turn_based(game) else ParallelTable(game)


def _kept(row: Row) -> Row:
    """A last row is read after the game has moved on, and a game may change its arrays in place."""
    return row._replace(observation=copy.deepcopy(row.observation))
