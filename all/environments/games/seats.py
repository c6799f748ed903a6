"""Seats at games, as the rows of a batch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from all.core import InputError, State, StateArray
from all.core.errors import SimulatorFault
from all.core.random import derive_seed
from all.core.saving import decode, encode
from all.core.spaces import all_choices, space_tree
from all.core.state import STANDARD_FIELDS, Device
from all.core.tree import Tree, tree_leaves, tree_map
from all.environments.conversion import ActionWriter, Misfit, StateReader
from all.environments.copies import Workers
from all.environments.games.tables import Player, Report, Tables
from all.environments.settings import GameSettings
from all.environments.vector import Seeds, VectorEnvironment

MOST_MOVES_KEPT = 200_000
MOST_MOVES_BETWEEN_TURNS = 100_000


class PlayerStates(dict[str, StateArray]):
    """Each player's own rows, by name, since their spaces may differ. Flags and rewards cover all rows, in order."""

    @property
    def done(self) -> Tensor:
        return torch.stack([states.done for states in self.values()], 1).flatten()

    @property
    def reward(self) -> Tensor:
        return torch.stack([states.reward for states in self.values()], 1).flatten()

    @cached_property
    def infos(self) -> State:
        """The info of every row, with `None` where a player's rows lack a key."""
        keys = {key for states in self.values() for key in states.keys()} - {*STANDARD_FIELDS, "action_mask"}  # noqa: SIM118
        columns = {key: [states.get(key, [None] * len(states)) for states in self.values()] for key in keys}
        fields = {key: [value for row in zip(*own, strict=True) for value in row] for key, own in columns.items()}
        return State.wrap(fields, self.done.shape)


@dataclass
class _Match:
    """One episode at one table."""

    seed: int | None = None
    moves: Any = field(default_factory=list)  # all that were played, for resuming; `None` if they are not kept
    turns: int = 0  # of the rows' own seats
    is_over: bool = True
    left: list[int] = field(default_factory=list)  # the rows' own seats whose episode has ended
    moved: list[int] = field(default_factory=list)  # the other seats that have moved


class Seats(VectorEnvironment):
    """Row i is the player i mod P, of P players. With `share_policy` the state is one `StateArray`; without, it is
    `PlayerStates`, and actions are a dictionary by name.

    A parallel game gives a row for each of its players. One who is not in the game, having left early or not yet
    joined, is `waiting`: its row is `done`, with reward 0, and so is neither a step nor a transition.

    In a turn-based game, and against random players, each row has a table of its own. `opponents` move the other seats,
    so that every row advances on every step, with the rewards that have come since its last turn.
    """

    saved = ("waiting",)
    waiting: list[bool]

    def __init__(
        self, name: str, factories: Sequence[Callable[[], Any]], settings: GameSettings, rebuild: bool, device: Device
    ) -> None:
        workers = min(settings.env_workers, len(factories))
        self.group: Any = Workers(factories, rebuild, workers, Tables) if workers else Tables(factories, rebuild)
        self.settings = settings
        self.players: list[Player] = self.group.spaces()
        self.player_names, first = [player.name for player in self.players], self.players[0]
        try:
            if settings.share_policy:
                _require_same_spaces(name, self.players)
            super().__init__(name, settings.n_envs, first.observation_space, first.action_space, device)
            self._readers = [StateReader(*player[1:]) for player in self.players]
            self._writers = [ActionWriter(player.action_space) for player in self.players]
        except InputError:
            self.close()
            raise
        size, per_table = len(self.players), settings.n_envs // len(factories)
        self.has_opponents = per_table < size
        self.opponents: Any = None  # moves(seat, tables, are_first_moves, states) gives their actions
        self.waiting = [False] * self.num_envs
        self._own = [  # for each table, the row of each seat that has one
            {row % size: row for row in range(first, first + per_table)} for first in range(0, self.num_envs, per_table)
        ]
        self._matches = [_Match() for _ in factories]
        self._to_move: list[Report] = [{} for _ in factories]
        self._rows: list[Any] = [None] * self.num_envs

    @property
    def first(self) -> Any:
        """The first game itself, where there are no workers."""
        return self.group.tables[0].game

    @property
    def state(self) -> Any:
        if self._state is None or self.settings.share_policy:
            return super().state
        on_cpu = self._is_on_cpu
        return PlayerStates({name: own if on_cpu else own.to(self.device) for name, own in self._state.items()})

    def player_of(self, row: int) -> str:
        return self.players[row % len(self.players)].name

    def step(self, actions: Any, meanwhile: Callable[[], None] | None = None) -> Any:
        if meanwhile:
            meanwhile()
        size, moves = len(self.players), [None] * self.num_envs
        if self.settings.share_policy:
            moves = self._moves(0, actions, self.num_envs)
        else:
            for seat, player in enumerate(self.players):
                moves[seat::size] = self._moves(seat, actions[player.name], self.num_envs // size)
        self._calls += 1
        self.steps += self.state.done.tolist().count(False)
        try:
            self._state = self._guarded(self._step, moves, self._nobody)
        except SimulatorFault:  # some tables have moved and others not, so no game can be played back
            self._matches = [_Match(None, None, is_over=False) for _ in self._matches]
            raise
        return self.state

    def end_episodes(self, which: Sequence[bool]) -> Any:
        """A game ends for all of its rows at once."""
        ending, self.waiting = [False] * self.num_envs, self.state.done.tolist()
        for own, match in zip(self._own, self._matches, strict=True):
            if not match.is_over and any(which[row] for row in own.values()):
                match.is_over = True
                for seat, row in own.items():
                    ending[row], self.waiting[row] = True, seat in match.left
        done = self.state.done.cpu() | torch.tensor(ending)
        if self.settings.share_policy:
            self._state = self._state.update("done", done)
        else:
            columns = zip(self._state.items(), done.view(-1, len(self.players)).T, strict=True)
            self._state = {name: states.update("done", own.clone()) for (name, states), own in columns}
        return self.state

    def close(self) -> None:
        self.group.close()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "matches": [encode(vars(match)) for match in self._matches]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._matches = [_Match(**decode(match)) for match in state["matches"]]
        super().load_state_dict(state)

    def _reset(self, seeds: Seeds) -> Any:
        self._matches = [_Match() for _ in self._matches]
        return self._step([None] * self.num_envs, self._nobody)

    def _step(self, actions: Tree, held: list[bool]) -> Any:
        self.waiting = [True] * self.num_envs
        self._rows = [row and row._replace(reward=0.0) for row in self._rows]
        moves, ended = {}, []
        for table, (own, match) in enumerate(zip(self._own, self._matches, strict=True)):
            if match.is_over:
                ended.append(table)
            else:
                moves[table] = {seat: actions[own[seat]] for seat in self._to_move[table] if seat in own}
                match.turns += 1
        for table in ended:
            seed = None if self._seed is None else derive_seed(self._seed, table, self._calls)
            self._matches[table] = _Match(seed, [] if self.settings.replay_actions == "on" else None, is_over=False)
        self._deal(ended)
        moves |= {table: {} for table in ended if self._awaits_others(table)}
        for _ in range(MOST_MOVES_BETWEEN_TURNS):
            if not moves:
                break
            self._add_opponents(moves)
            self._play(moves)
            moves = {table: {} for table in moves if self._awaits_others(table)}
        else:
            raise Misfit(f"a player has had no turn in {MOST_MOVES_BETWEEN_TURNS:,} moves")
        self._apply_time_limit()
        return self._states()

    def _deal(self, tables: list[int]) -> None:
        if tables:
            for table in tables:
                for row in self._own[table].values():
                    self._rows[row] = None
            seeds = {table: {"seed": self._matches[table].seed} for table in tables}
            self._record(self.group.reset([seeds.get(table) for table in range(len(self._matches))]))

    def _play(self, moves: dict[int, dict[int, Any]]) -> None:
        for table, own in moves.items():
            match = self._matches[table]
            if match.moves is not None:
                match.moves.append({seat: tree_map(_plain, move) for seat, move in own.items()})
                match.moves = match.moves if len(match.moves) <= MOST_MOVES_KEPT else None
        self._record(self.group.step([moves.get(table) for table in range(len(self._matches))]))

    def _record(self, reports: list[Report | None]) -> None:
        for table, report in enumerate(reports):
            if report is None:
                continue
            own, match = self._own[table], self._matches[table]
            self._to_move[table] = {seat: row for seat, row in report.items() if not row.is_last}
            if self.reader.is_masked is None and any("action_mask" in row.info for row in report.values()):
                # A reader decides on its first rows, and a player's first rows may all be waiting.
                for reader, player in zip([self.reader, *self._readers], [self.players[0], *self.players], strict=True):
                    reader.is_masked = bool(all_choices(player.action_space))
            for seat in own.keys() & report.keys():
                self._rows[own[seat]], self.waiting[own[seat]] = report[seat], False
                if report[seat].is_last:
                    match.left.append(seat)
            if not self._to_move[table] or len(match.left) == len(own):
                self._finish(table, terminated=True)

    def _finish(self, table: int, **flag: bool) -> None:
        """Every row has one episode in each game, even that of a player who never joined it."""
        match = self._matches[table]
        match.is_over = True
        for seat, row in self._own[table].items():
            if seat not in match.left:
                self._rows[row], self.waiting[row] = self._rows[row] and self._rows[row]._replace(**flag), False
                match.left.append(seat)

    def _apply_time_limit(self) -> None:
        for table, match in enumerate(self._matches):
            if not match.is_over and match.turns == self.settings.max_episode_steps:
                self._finish(table, truncated=True)

    def _awaits_others(self, table: int) -> bool:
        return not self._matches[table].is_over and self._own[table].keys().isdisjoint(self._to_move[table])

    def _add_opponents(self, moves: dict[int, dict[int, Any]]) -> None:
        tables_by_seat = defaultdict(list)
        for table in moves if self.has_opponents else ():
            for seat in self._to_move[table].keys() - self._own[table].keys():
                tables_by_seat[seat].append(table)
        for seat, tables in sorted(tables_by_seat.items()):
            if self.opponents is None:
                raise InputError(f"nobody controls the other players of {self.name}; train on it with `train`")
            states = self._readers[seat].from_rows([self._to_move[table][seat] for table in tables])
            are_first = [seat not in self._matches[table].moved for table in tables]
            actions = self.opponents.moves(seat, tables, are_first, states)
            for table, is_first, move in zip(tables, are_first, self._moves(seat, actions, len(tables)), strict=True):
                moves[table][seat] = move
                if is_first:
                    self._matches[table].moved.append(seat)

    def _moves(self, seat: int, actions: Any, n: int) -> list[Any]:
        writer = self._writers[seat]
        if isinstance(actions, list):
            if any(action is None for action in actions):
                raise InputError(f"{self.name} cannot pause one player while others move, as this body needs")
            actions = writer.gather(actions)
        return writer.rows(writer.convert(actions, n), n)

    def _states(self) -> Any:
        if self.settings.share_policy:
            return self.reader.from_rows(self._rows)
        return {
            player.name: reader.from_rows(self._rows[seat :: len(self.players)])
            for seat, (player, reader) in enumerate(zip(self.players, self._readers, strict=True))
        }

    def _restore(self, expected: Any) -> str | None:
        """Each game under way is dealt again from its seed, and every seat's moves are played again."""
        saved, waiting = self._matches, list(self.waiting)
        running = [table for table, match in enumerate(saved) if not match.is_over]
        if any(saved[table].moves is None for table in running):
            kept = self.settings.replay_actions == "on"
            lost = f"a game has failed, or outlasted the {MOST_MOVES_KEPT:,} moves kept"
            return lost if kept else "--replay-actions is off for it"
        self._matches = [_Match(match.seed, None, is_over=match.is_over) for match in saved]
        try:
            self._deal(running)
            for turn in range(max((len(saved[table].moves) for table in running), default=0)):
                due = {table: saved[table].moves[turn] for table in running if turn < len(saved[table].moves)}
                if any(moves.keys() != self._to_move[table].keys() for table, moves in due.items()):
                    return "replaying its moves led to another player's turn"
                self._play({table: self._typed(moves) for table, moves in due.items()})
        except (Exception, SystemExit) as error:  # a game that does not repeat may refuse a move
            return f"replaying its moves raised {type(error).__name__}: {error}"
        finally:
            self._matches, self.waiting = saved, waiting
        return None if self._agrees_with(expected) else "replaying its moves led to another observation"

    def _typed(self, moves: dict[int, Any]) -> dict[int, Any]:
        def typed(space: Any, value: Any) -> Any:
            return value if isinstance(value, int) and not space.shape else np.array(value, space.dtype)

        return {
            seat: tree_map(typed, space_tree(self.players[seat].action_space), move) for seat, move in moves.items()
        }

    def _agrees_with(self, expected: Any) -> bool:
        pairs = [(self._states(), expected)]
        if not self.settings.share_policy:
            pairs = list(zip(pairs[0][0].values(), expected.values(), strict=True))
        return all(
            torch.equal(mine[~saved.done], theirs[~saved.done])
            for reached, saved in pairs
            for mine, theirs in zip(*(tree_leaves(each.observation) for each in (reached, saved)), strict=True)
        )


def _plain(move: Any) -> Any:
    return move if isinstance(move, int) else move.tolist()


def _require_same_spaces(game: str, players: list[Player]) -> None:
    first = players[0]
    for other in players[1:]:
        for role in ("observation", "action"):
            spaces = [getattr(player, f"{role}_space") for player in (first, other)]
            if spaces[0] != spaces[1]:
                raise InputError(
                    f"--share-policy needs players with the same spaces, but in {game} the {role} space of "
                    f"{first.name} is {spaces[0]}, and that of {other.name} is {spaces[1]}; without it, each learns "
                    "its own policy"
                )
