"""`--init`: what a new run takes from an old one."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from all.core import InputError
from all.core.offsets import Offsets
from all.core.padding import with_padding
from all.core.spaces import space_from_json, space_to_json
from all.datasets import Schema
from all.drivers.learner import Learner
from all.policies.trained_range import TrainedRange
from all.presets.other_items import range_in
from all.presets.run_preset import RunPreset
from all.storage.checkpoint import STATE
from all.storage.delivery import policy_file
from all.storage.files import read_tree
from all.storage.folder import RunFolder
from all.storage.migration import upgraded_checkpoint
from all.storage.policy_file import inherit_own_tensors, read_trained_range, read_weights
from all.storage.record import is_unrecorded, read_record, require_trust
from all.storage.trust import CODE_SETTINGS

# What gives saved weights their meaning, in any agent.
_NETWORK_SETTINGS = """hidden activation norm encoder conv_norm conv_padding model observation_scaler pixel_samples
critic_hidden critic_encoder frame_stack frame_size core core_size core_layers history_length vocabulary digits
item_hidden observation_offset critic_only max_change averages body""".split()  # noqa: SIM905
# The same for critics and heads, whose settings mean something else, or nothing, to another agent.
_AGENT_SETTINGS = """n_critics share_encoder q_head n_atoms v_min v_max n_quantiles dueling noisy discount_factor
adapt_discount reward_scaler reward_scale latent_size latent_bound perturbation flexibility least_deviation""".split()  # noqa: SIM905
_log = logging.getLogger("all")


def inherited_settings(
    path: str | os.PathLike[str], agent: str, given: Mapping[str, Any], has_simulator: bool = True
) -> dict[str, Any]:
    """Defaults that make the saved weights fit. A trained policy also needs no random start."""
    unused = dict.fromkeys({"agent", "env", *CODE_SETTINGS} - {"model", "body"})
    require_trust(RunFolder(path).config, {**unused, **given})
    record = read_record(RunFolder(path).config)
    names = _NETWORK_SETTINGS + _AGENT_SETTINGS if agent in (record["name"], record["agent"]) else _NETWORK_SETTINGS
    recorded = record.get("unrecorded", {}) | record["settings"]
    settings = {name: value for name, value in recorded.items() if name in names and not is_unrecorded(value)}
    if has_simulator and "schema" in record and (named := Schema.from_json(record["schema"]).named_offsets):
        settings["observation_offset"] = named  # which a log alone gets from the schema
    return {**settings, "random_start": False, "initial_exploration": record["settings"].get("final_exploration", 0.1)}


def inherited_offsets(path: str | os.PathLike[str]) -> Offsets:
    """In the earlier run's own space, which may have another number of items."""
    record = read_record(RunFolder(path).config)
    items, edges, named = map(record["settings"].get, ("max_items", "max_edges", "observation_offset"))
    return Offsets(with_padding(space_from_json(record["observation_space"]), items or (), edges or ()), named)


def inherit(learner: Learner, preset: RunPreset, path: str | os.PathLike[str], trained_range: TrainedRange) -> str:
    """Copy each network whose name and shapes match, with its scalers. Returns a message that lists them."""
    if not isinstance(learner, Learner):
        raise InputError("--init gives one policy's weights, so a game needs --share-policy")
    folder = RunFolder(path)
    record, file = read_record(folder.config), policy_file(folder)
    weights = read_weights(file)
    taken, fresh = [], []
    for name, network in learner.networks().items():
        saved = {key.partition(".")[2]: value for key, value in weights.items() if key.partition(".")[0] == name}
        if _shapes(saved) != _shapes(network.state_dict()):
            if network.state_dict():
                fresh.append(name)
        elif saved:
            taken.append(name)
    if not any(name in ("policy", "q", "features") for name in taken):
        theirs = ", ".join(dict.fromkeys(key.partition(".")[0] for key in weights))
        raise InputError(
            f"--init {path} has no network that fits: {record['name']}'s are {theirs}, and {preset.name}'s "
            f"{', '.join(fresh)} have other names or shapes. The spaces and the layers must be the same"
        )
    learner.adopt({key: value for key, value in weights.items() if key.partition(".")[0] in taken})
    inherit_own_tensors(learner, file)
    ends = read_trained_range(file)
    trained_range.include(range_in(preset.observation_space, preset.items, ends) if preset.items else ends)
    if _inherit_reward_scaler(learner, folder, record):
        taken.append("the reward scaler")
    report = f"Took from {path}, with their observation scalers: {', '.join(taken)}."
    if fresh:
        report += f" New: {', '.join(fresh)}."
    if record["action_space"] != space_to_json(preset.action_space):
        _log.warning(
            "The action space of %s was not %s, so its outputs now mean other actions.", path, preset.action_space
        )
    for name, own in ("wrapper", preset.environment.wrapper), ("body", preset.bodies.body):
        if (theirs := record["settings"].get(name)) and not own:
            _log.warning("%s was trained with --%s %s, and this run has none.", path, name, " ".join(theirs))
    return report


def require_same_networks(folder: RunFolder, record: Mapping[str, Any]) -> None:
    """Weights of the right shapes would load in spite of these settings, and mean something else."""
    before, now = read_record(folder.config)["settings"], record["settings"]
    for name in _NETWORK_SETTINGS:
        if name not in CODE_SETTINGS and before.get(name, now.get(name)) != now.get(name):
            raise InputError(
                f"{folder.path} does not fit this agent: it has {name}={before[name]}, not {now.get(name)}"
            )


def _shapes(weights: dict[str, Any]) -> dict[str, Any]:
    return {name: tensor.shape for name, tensor in weights.items()}


def _inherit_reward_scaler(learner: Learner, folder: RunFolder, record: dict[str, Any]) -> bool:
    """Critics' values are in its units. Acting does not need it, so only the checkpoint has it."""
    scaler, file = learner.reward_scaler, folder.checkpoint / STATE
    if not (scaler.needs_statistics and record["settings"].get("reward_scaler") == scaler.kind and file.exists()):
        return False
    layer = upgraded_checkpoint(read_tree(file))["agent"]
    if "reward_scaler" in layer:
        scaler.load_state_dict({**layer["reward_scaler"], "returns": []})
    return "reward_scaler" in layer
