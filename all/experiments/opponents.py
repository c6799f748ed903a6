"""The opponents in a multi-agent game: the players whose transitions the agent does not see."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from all.agents import IndependentMultiagent
from all.core import StateArray, Stateful
from all.core.random import new_generator
from all.core.saving import find
from all.core.tree import tree_map
from all.drivers.evaluator import Evaluator
from all.environments.games.seats import Seats
from all.policies.layout import ActionLayout


class Opponents(Stateful):
    """The current policies of `agent`, which learn nothing from these moves; or random legal play.

    In training they explore as the agent does, and beyond that by the game's `opponent_exploration`.
    """

    saved = ("_agents",)

    def __init__(self, agent: Any, wrap: Callable[[Any], Any], game: Seats, in_training: bool) -> None:
        settings = game.settings
        self._chance = settings.opponent_exploration if in_training else 0.0
        if settings.opponents == "random":
            self._chance = 1.0
        self._layouts = [ActionLayout(player.action_space) for player in game.players]
        self._agents: dict[tuple[int, int | None], Any] = {}  # by player and environment copy

        def twin(seat: int) -> Any:
            is_team = isinstance(agent, IndependentMultiagent)
            made = agent.agents[game.players[seat].name].for_evaluation() if is_team else wrap(agent.for_evaluation())
            for evaluator in find(made, Evaluator):
                evaluator.deterministic &= not in_training
                evaluator.random = new_generator()  # or all twins would draw alike
            return made

        for seat in range(len(game.players) if self._chance < 1 else 0):
            first = twin(seat)
            if isinstance(first, Evaluator) and not first.core_states:
                self._agents[seat, None] = first
            else:
                # Copies of the game do not move in step, so a stateful policy cannot take them as one batch.
                self._agents |= {(seat, table): twin(seat) for table in range(game.num_envs)}

    def moves(self, seat: int, tables: list[int], are_first: list[bool], states: StateArray) -> Any:
        if self._chance == 1:
            return self._random_moves(seat, states)
        if (seat, None) in self._agents:
            chosen = self._agents[seat, None].act(states)
        else:
            alone = zip(tables, are_first, (states[row : row + 1] for row in range(len(tables))), strict=True)
            chosen = tree_map(lambda *leaves: torch.cat(leaves), *(self._move(seat, *each) for each in alone))
        if not self._chance:
            return chosen
        random, coins = self._random_moves(seat, states), (torch.rand(len(tables)) < self._chance).tolist()
        return [tree_map(operator.itemgetter(row), random if coin else chosen) for row, coin in enumerate(coins)]

    def _move(self, seat: int, table: int, is_first: bool, state: StateArray) -> Any:
        agent = self._agents[seat, table]
        if is_first:  # it was never shown the end of its last game, and that is what clears its memory
            agent.act(state.update("done", True))
        return tree_map(torch.as_tensor, agent.act(state))

    def _random_moves(self, seat: int, states: StateArray) -> Any:
        return self._layouts[seat].random(len(states), states.get("action_mask"))
