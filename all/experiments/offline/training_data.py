"""The dataset that a run learns from, read as its agent and its settings need."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from gymnasium.spaces import Box

from all.core import InputError
from all.datasets import Dataset, Schema, read_dataset
from all.environments.source import EnvironmentSettings, Source
from all.extensions import Days, Limits
from all.presets.run_builder import RunBuilder
from all.presets.run_preset import RunPreset
from all.presets.run_settings import RunSettings
from all.storage.folder import RunFolder
from all.storage.record import read_record


def read_for_spaces(builder: RunBuilder) -> Dataset:
    """For a run with no ENV. Integer actions are read as continuous if the agent has no discrete form."""
    run, forms = RunSettings.pick(builder.settings), builder.recipe.forms
    limit, schema = EnvironmentSettings.pick(builder.settings).max_episode_steps, inherited_schema(run)
    amounts = "discrete" not in forms
    if schema and isinstance(schema.action_space, Box):
        schema, amounts = unbounded(schema), True
    own, duration = next(iter(forms.values())).info_keys, builder.settings.get("duration")
    keys = dict.fromkeys(Limits.Config.pick(builder.settings).cost, 0.0) | (
        dict.fromkeys([duration]) if duration else {}
    )
    keys |= own if isinstance(own, Mapping) else dict.fromkeys([own] if isinstance(own, str) else own)
    return read_dataset(run.dataset, run.columns, None, limit, schema=schema, info_keys=keys, amounts=amounts)


def unbounded(schema: Schema) -> Schema:
    """For another dataset, whose continuous actions may exceed this one's range."""
    return replace(schema, action_space=None)  # type: ignore[arg-type]


def training_data(preset: RunPreset, source: Source | None, keys: Collection[str], read: Dataset | None) -> Dataset:
    """Reuses the dataset already `read`, unless it lacks info `keys` that the built agent wants."""
    if read and read.extras.keys() >= {*keys}:
        return with_days_ended(preset, read)
    run, spaces = preset.run, (preset.observation_space, preset.action_space)
    limit = preset.environment.max_episode_steps or (source.time_limit if source else None)
    schema = read.schema if read else inherited_schema(run)
    words = [each.labels for each in schema.actions if each.is_text] if schema and source else []
    if schema and words:  # the environment numbers its actions in an order of its own
        schema = replace(schema, actions=())
    dataset = read_dataset(run.dataset, run.columns, spaces, limit, schema=schema, info_keys=keys)
    if words and dataset.schema and (own := [each.labels for each in dataset.schema.actions if each.is_text]) != words:
        raise InputError(
            f"--init numbers its actions as {words}, and the environment as {own}; "
            "train that run with the same action_choices in --columns"
        )
    return with_days_ended(preset, dataset)


def with_days_ended(preset: RunPreset, dataset: Dataset) -> Dataset:
    """Under `--truncation ends`, no value lies beyond a logged episode either."""
    is_day = preset.parts[Days.Config].truncation == "ends"
    return replace(dataset, mask=dataset.mask * ~dataset.done) if is_day else dataset


def inherited_schema(run: RunSettings) -> Schema | None:
    """Weights from `--init` expect their own log's columns, labels and units."""
    stored = read_record(RunFolder(run.init).config).get("schema") if run.init else None
    schema = Schema.from_json(stored) if stored else None
    return schema if schema and (schema.observations or schema.actions) else None
