"""policy.safetensors: the networks' weights and, for a user's own code, whatever else it may act on."""

from pathlib import Path
from types import FunctionType
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from all.core import Agent, InputError, Stateful
from all.core.aliases import keeping_aliases
from all.core.errors import Diverged
from all.core.imports import is_users
from all.core.saving import encode, find, parts_in, restore, restore_as_built, saved_names
from all.drivers.learner import Learner
from all.policies.trained_range import Ends
from all.storage.checkpoint import STATE
from all.storage.files import FACTS, read_tree
from all.storage.migration import own_state_of

OWN = "__own__"
_DRIVERS = {"metrics", "core_states", "owed", "has_started", "unobserved", "sequence_starts"}
_DRIVERS |= {"held_noise", "extensions", "changed_settings", "prefetcher"}


def policy_of(agent: Any, trained_range: Ends | None = None) -> dict[str, Any]:
    """It shares memory with `agent`."""
    weights = dict(agent.networks().state_dict())
    for name, tensor in weights.items():
        # Infinities are left alone: a user's buffer may hold them on purpose, and they soon become NaN if not.
        if isinstance(tensor, Tensor) and tensor.isnan().any():
            raise Diverged(f"the weights {name} are no longer finite")
    own = {"agents": [_acting_state(each) for each in _users_agents(agent)], "loose": loose_tensors(agent)}
    if isinstance(agent, Learner):
        worth, sampled_at = agent.reward_worth, agent.offline_updates + agent.steps if agent.acts_by_sampling else None
        weights[FACTS] = {"reward_worth": worth, "sampled_at": sampled_at, "trained_range": trained_range}
    elif getattr(agent, "acts_by_sampling", False):  # a game's players
        weights[FACTS] = {"sampled_at": agent.learners[0].steps}
    return {**weights, OWN: own} if any(own.values()) else weights


def read_weights(file: Path) -> dict[str, Tensor]:
    return {name: value for name, value in read_tree(file).items() if name != OWN}


def read_trained_range(file: Path) -> Ends | None:
    return read_tree(file, with_facts=True).get(FACTS, {}).get("trained_range")


def load_policy(agent: Any, file: Path) -> dict[str, Any]:
    """Returns the reward scale and, if the policy samples its actions, the step at which it was saved."""
    weights, users = read_tree(file, with_facts=True), _users_agents(agent)
    own, facts = weights.pop(OWN, None), weights.pop(FACTS, {})
    if own is None and len(users) == 1:
        own = own_state_of(file.parent / "checkpoint" / STATE, _acting_state(users[0]))
    try:
        with keeping_aliases(agent):
            for each, state in zip(users, own["agents"] if own else (), strict=False):
                _restore(each, state)
            agent.networks().load_state_dict(weights)
            restore_loose_tensors(agent, own["loose"] if own else {})
    except (RuntimeError, KeyError) as error:
        raise InputError(
            f"{file} does not fit the networks that config.json describes: {' '.join(str(error).split())[:300]}"
        ) from None
    return facts


def inherit_own_tensors(agent: Learner, file: Path) -> None:
    """Those that a user's layers and agent keep as plain attributes, which the weights were trained with."""
    own = read_tree(file).get(OWN, {"loose": {}, "agents": []})
    theirs, ours = own["loose"], loose_tensors(agent)
    for key, module, name in _loose(agent):
        alike = {x: y for x, y in theirs.items() if x.partition(".")[2] == name and y.shape == ours[key].shape}
        if alike.keys() == {x for x in ours if x.partition(".")[2] == name}:  # the networks are laid out alike
            alike = {key: alike[key]}
        if not all(each.equal(next(iter(alike.values()))) for each in alike.values()):
            raise InputError(
                f"the networks in {file.parent} each have their own {name!r}, a plain tensor, which only the same "
                "agent can take over; use register_buffer for it"
            )
        if alike:
            setattr(module, name, restore(ours[key], next(iter(alike.values()))))
    for state in own["agents"]:
        for name, value in vars(agent).items():
            if isinstance(value, Tensor) and getattr(state.get(name), "shape", None) == value.shape:
                setattr(agent, name, restore(value, state[name]))


def copied(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: copied(item) for key, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        return type(tree)(map(copied, tree))
    return tree.detach().clone() if isinstance(tree, Tensor) else tree


def loose_tensors(agent: Any) -> dict[str, Tensor]:
    """Those that users' modules keep as plain attributes, which torch leaves out of a state dict."""
    return {key: getattr(module, name) for key, module, name in _loose(agent)}


def restore_loose_tensors(agent: Any, saved: dict[str, Tensor]) -> None:
    for key, module, name in _loose(agent):
        if key in saved:
            setattr(module, name, restore(getattr(module, name), saved[key]))


def _loose(agent: Any) -> list[tuple[str, nn.Module, str]]:
    modules = [module for module in find(agent, nn.Module) if is_users(type(module))]
    return [
        (f"{number}.{name}", module, name)
        for number, module in enumerate(modules)
        for name, value in vars(module).items()
        if isinstance(value, Tensor) and value.grad_fn is None
    ]


def _users_agents(agent: Any) -> list[Learner]:
    return [each for each in find(agent, Learner) if _has_users_code(type(each))]  # type: ignore[type-abstract]


def _has_users_code(kind: type) -> bool:
    members = (member for owner in kind.__mro__ if is_users(owner) for member in vars(owner).values())
    return any(isinstance(member, (FunctionType, property)) for member in members)


def _acting_state(part: Any) -> Any:
    """As its state dict, without replay buffers, rollout buffers and optimizers."""
    if _is_saved_by_name(part):
        names = saved_names(part, plain_too=isinstance(part, Agent))
        values = {key: getattr(part, name) for key, name in names.items() if key not in _DRIVERS}
        return {key: _acting_state(value) for key, value in values.items() if not _only_learns(value)}
    if isinstance(part, (dict, list, tuple)) and parts_in(part):
        items = part.items() if isinstance(part, dict) else enumerate(part)
        return {key: _acting_state(item) for key, item in items if not _only_learns(item)}
    return encode(part)


def _is_saved_by_name(part: Any) -> bool:
    return isinstance(part, Agent) or getattr(type(part), "state_dict", None) is Stateful.state_dict


def _only_learns(value: Any) -> bool:
    return isinstance(value, Optimizer) or any(
        each.__module__.startswith("all.memory.") for each in type(value).__mro__
    )


def _restore(part: Any, saved: Any) -> Any:
    if _is_saved_by_name(part):
        names = saved_names(part)
        for key, item in saved.items():
            setattr(part, names.get(key, key), _restore(vars(part).get(names.get(key, key)), item))
    elif isinstance(part, (dict, list, tuple)) and parts_in(part):
        for key, item in saved.items():
            _restore(part[key], item)
    else:
        return restore_as_built(part, saved, "a user's agent")
    return part
