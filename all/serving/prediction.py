"""A trained policy, for use in another program."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from all.core import InputError
from all.core.random import forked_random
from all.core.saving import find
from all.core.tree import tree_map
from all.drivers.learner import Learner
from all.environments.conversion import ActionWriter, StateReader
from all.environments.settings import GameSettings
from all.optim import LinearScheduler
from all.presets.run_preset import RunPreset
from all.presets.team import TeamPreset
from all.serving.fallback import EACH, Fallback
from all.serving.fast_path import FastPath
from all.serving.inspection import probabilities, values
from all.serving.readings import RangeCheck
from all.serving.resizing import Resizer, Size, with_items
from all.storage.checkpoint import STATE
from all.storage.delivery import Which, override, policy_file
from all.storage.fingerprints import computations, own_code, require_same_computations
from all.storage.folder import RunFolder
from all.storage.migration import restore_reward_scaler
from all.storage.policy_file import load_policy, read_trained_range
from all.storage.record import read_record, require_trust, restore_preset

WITHOUT_ENVIRONMENT = {"env": None, "wrapper": (), "env_kwargs": None, "eval_env": None, "eval_env_kwargs": None}


class TrainedAgent:
    """Acts on NumPy observations, and never learns."""

    def __init__(self, preset: RunPreset, learner: Learner, is_masked: bool = False, fallback: object = None) -> None:
        self._is_masked, self.schema = is_masked, preset.schema
        self.observation_space, self.action_space = preset.observation_space, preset.action_space
        self._preset, self._evaluator = preset, learner.for_evaluation()
        self._learner, self.sampled = learner, learner.acts_by_sampling
        self._evaluator.exploration, self._info_keys = 0.0, learner.info_keys
        self._readers = [StateReader(each, self.action_space) for each in (self.observation_space, preset.policy_space)]
        for reader in self._readers:
            reader.subtract(preset.offsets)
        self._reading: Any = None
        self._writer = ActionWriter(self.action_space)
        self._evaluator.rely_on_fixed_weights()
        self._fast_path = FastPath(preset, self._evaluator, self._writer)
        self._fallback = None if fallback is None else Fallback(fallback, preset, self._ask_network)
        self._resizer, self._rule = Resizer(preset, learner) if preset.items else None, fallback
        self._twins: dict[Size, TrainedAgent] = {}

    def predict(
        self,
        observation: Any,
        state: Any = None,
        action_mask: Any = None,
        deterministic: bool | None = None,
        *,
        done: Any = False,
        reward: Any = 0.0,
        info: Any = None,
    ) -> tuple[Any, Any]:
        """The action, in the environment's own units, for one observation or a batch; and the next call's `state`.

        `state` carries stacked frames and a recurrent network's hidden state. Pass `None` at the start of an episode.
        In a batch whose episodes end at different times, also pass each episode's last observation, marked in `done`.
        `reward` and `info` matter only to bodies and agents that read them.

        Actions are deterministic by default, unless the run's evaluations found sampling clearly better (`sampled`).
        A policy trained on a table also takes its columns by name, and then returns the dataset's own labels.
        """
        agent = self._sized_for(observation, action_mask, info)
        agent._evaluator.deterministic = not self.sampled if deterministic is None else deterministic
        ask = agent._fallback.predict if agent._fallback else agent._ask_network
        return ask(observation, state, action_mask, done, reward, info)

    def in_range(self, observation: Any) -> Any:
        """Whether every reading is finite, and within the range that training saw of it. A batch gives an array."""
        inside = self._sized_for(observation)._range_check(observation)
        return inside if inside.ndim else bool(inside)

    def values(self, observation: Any, state: Any = None, action_mask: Any = None, *, info: Any = None) -> np.ndarray:
        """Expected discounted returns, in the environment's reward units: one for each action where the agent has
        Q-values of discrete actions, and otherwise one for the observation. `state` is what `predict` would get."""
        if state and self._preset.policy_space is not self.observation_space and self._preset.bodies.frame_stack > 1:
            raise InputError("values need the earlier frames of what is --critic-only, and predict's state has none")
        return self._sized_for(observation, action_mask, info)._read(values, observation, state, action_mask, info)

    def probabilities(
        self, observation: Any, state: Any = None, action_mask: Any = None, *, info: Any = None
    ) -> np.ndarray:
        """The probability of each discrete action when the policy samples."""
        agent = self._sized_for(observation, action_mask, info)
        return agent._read(probabilities, observation, state, action_mask, info)

    def _sized_for(self, observation: Any, mask: Any = None, info: Any = None) -> "TrainedAgent":
        """The same policy, for as many items as the observation has."""
        if not self._resizer:
            return self
        observation = observation if isinstance(observation, Mapping) else self._reader_for(observation)[1]
        size = self._resizer.size_of(observation, (info or {}).get("action_mask") if mask is None else mask)
        if size != self._resizer.own and size not in self._twins:
            self._twins[size] = TrainedAgent(*self._resizer.resized(size), self._is_masked, self._rule)
        return self._twins.get(size, self)

    def _reader_for(self, observation: Any) -> tuple[StateReader, Any]:
        """Only `values` needs what only the critic sees. A policy that sees one key also takes that part alone."""
        space = self._preset.policy_space
        if space is self.observation_space or self._reading is values:
            return self._readers[0], observation
        assert isinstance(space, Dict)
        if isinstance(observation, Mapping):
            return self._readers[1], {key: part for key, part in observation.items() if key in space.spaces}
        return self._readers[1], dict.fromkeys(space, observation) if len(space) == 1 else observation

    @cached_property
    def _range_check(self) -> RangeCheck:
        return RangeCheck(self._preset)

    def _ask_network(
        self, observation: Any, state: Any, action_mask: Any, done: Any, reward: Any, info: Any
    ) -> tuple[Any, Any]:
        is_plain = (
            self._evaluator.deterministic and state is None and action_mask is None and not (info or self._is_masked)
        )
        if is_plain and (action := self._fast_path(observation)) is not None:
            return action, None
        return self._act(observation, state, action_mask, done, reward, info)

    def _read(self, reading: Any, observation: Any, state: Any, action_mask: Any, info: Any) -> np.ndarray:
        found: list[Any] = []
        self._reading = reading
        self._evaluator.observer = lambda states: found.append(reading(self._learner, states).cpu().numpy())
        try:
            self._act(observation, state, action_mask, False, 0.0, info)
        finally:
            self._evaluator.observer = self._reading = None
        if not found:
            raise InputError("a body answered this observation without asking the agent")
        return found[0] if self._was_batch else found[0][0]

    def _act(
        self, observation: Any, state: Any, action_mask: Any, done: Any, reward: Any, info: Any
    ) -> tuple[Any, Any]:
        schema = self.schema if self.schema and self.schema.uses_log_names(observation) else None
        observation = schema.observation(observation) if schema else observation
        reader, observation = self._reader_for(observation)
        reader.is_masked, self._evaluator.fills_info = None, info is not None
        states, is_batch = reader.from_caller(observation, reward, done, False, info or {}, action_mask)
        n, self._was_batch = len(states), is_batch
        if self._is_masked and "action_mask" not in states:
            raise InputError("this policy learned with an action mask, so predict needs one: pass action_mask=...")
        # The bodies are new each time and get their memory from `state`, so callers cannot disturb each other.
        inner: Any = SimpleNamespace(act=self._evaluator.act)
        preset, core_states, state = self._preset, self._evaluator.core_states, state or {"rows": n}
        bodies = preset.bodies.wrap(inner, preset.environment, preset.fires, noops=False, actions=preset.action_space)
        agent = preset.with_past(bodies)
        if state["rows"] != n:
            raise InputError(
                f"this state belongs to {state['rows']} observations, not {n}; pass state=None to start anew"
            )
        if self._resizer and state.get("size", self._resizer.own) != self._resizer.own:
            raise InputError("this state remembers another number of items; load(..., items=N) makes room for N")
        if EACH in state:
            raise InputError("a batch's state from a policy with a fallback serves only that policy's predict")
        if "bodies" in state:
            bodies.load_state_dict(state["bodies"])
        if agent is not bodies:
            agent.remembered = state.get("past", {})
        if core_states:
            core_states.hidden = state.get("hidden", {})
        try:
            actions = agent.act(states)
        except KeyError as error:
            if error.args[0] not in self._info_keys:
                raise
            raise InputError(f"this policy acts on info[{error}], so predict needs it: pass info=...") from None
        actions = self._writer.convert(self._writer.gather(actions) if isinstance(actions, list) else actions, n)
        memory = {} if bodies is inner else {"bodies": bodies.state_dict()}
        if agent is not bodies:
            memory["past"] = agent.remembered
        if memory and self._resizer:
            memory["size"] = self._resizer.own
        if core_states:
            memory["hidden"] = core_states.hidden
        state = {"rows": n, **memory} if memory else None
        actions = actions if is_batch else tree_map(lambda leaf: leaf[0], actions)
        return schema.action(actions) if schema else actions, state


def load(
    path: str | os.PathLike[str],
    best: bool = False,
    device: Any = "cpu",
    model: Any = None,
    player: str | None = None,
    trust: bool = False,
    allow_changes: bool = False,
    last: bool = False,
    fallback: object = None,
    items: int | None = None,
    **objects: Any,
) -> TrainedAgent:
    """The policy that a run delivers, or else its `last` or its `best` evaluated. It builds no environment.

    Pass `model`, `agent` or `body` only if `train` warned that it could not record them. Where a game's players
    learned independently, name one as `player`. `trust` and `allow_changes` are as for `Run`.

    A `fallback` is a rule, which `predict` asks where an observation is outside the trained range or not finite.

    A policy whose items share a network takes any number of them. `items` sets the size of the action where a Sequence
    or a Graph may fill only a part of it, and no mask shows that size.
    """
    given = {**objects, **({} if model is None else {"model": model})}
    folder = RunFolder(path)
    loaded = load_learner(
        folder,
        override(best, last),
        device,
        {**WITHOUT_ENVIRONMENT, **given, "trust": trust, "allow_changes": allow_changes},
    )
    own = with_items(*for_player(*loaded, player), items)
    return TrainedAgent(*own, read_record(folder.config).get("masked", False), fallback)


def for_player(preset: RunPreset, learner: Any, player: str | None) -> tuple[RunPreset, Learner]:
    """One player's own preset and agent, out of what `load_learner` gave. A shared policy serves any player."""
    if not isinstance(preset, TeamPreset):
        if player is not None and not isinstance(preset.environment, GameSettings):
            raise InputError(f"this run is not multi-agent, so it has no player {player!r}")
        return preset, learner
    seat = preset.seat_of(player)
    return preset.for_seat(seat), find(learner.agents[preset.players[seat].name], Learner)[0]  # type: ignore[type-abstract]


def load_learner(
    folder: RunFolder, which: Which | None, device: Any, given: dict[str, Any]
) -> tuple[RunPreset, Learner]:
    untrained: dict[str, Any] = {"device": str(device), "compile": "off", "precision": "float32"}
    untrained |= {"optimizer": "sgd", "critic_optimizer": None}
    given = {**given, **untrained, "log": (), "columns": None, "teacher": None, "extension": ()}
    require_trust(folder.config, given)
    record = read_record(folder.config)
    preset = restore_preset(record, given)
    file = policy_file(folder, which)
    if record.get("computations") and not given.get("allow_changes"):
        require_same_computations(record["computations"], computations(preset), False, own_code(record))
    return replace(preset, trained_range=read_trained_range(file)), learner_from(preset, file)


def learner_to_score(preset: RunPreset, file: Path) -> Learner:
    """One of a run's policies, while the run goes on. It only acts, so it needs no compiling and no extension."""
    return learner_from(replace(preset.with_run(compile="off"), parts=preset.parts.replace(extension=())), file)


def learner_from(preset: RunPreset, file: Path) -> Learner:
    """A new agent, with the policy in a run's `file`."""
    with forked_random(preset.run.seed):  # a user's network may draw constants, and not save them
        learner = preset.learner()
    facts = load_policy(learner, file)
    if isinstance(learner, Learner):
        if not facts and learner.reward_scaler.needs_statistics:
            restore_reward_scaler(learner.reward_scaler, RunFolder(file.parent).checkpoint / STATE)
        learner.take_facts(facts.get("reward_worth"), facts.get("sampled_at") is not None)
    elif facts:
        learner.acts_by_sampling = True
    for schedule in find(learner, LinearScheduler):  # so that sampling explores as it did when scored, or at the end
        schedule.seek(facts.get("sampled_at") or preset.task().schedule_steps)
    return learner
