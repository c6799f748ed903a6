"""The dataset that a run learns from, read as its agent and its settings need."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from gymnasium.spaces import Box

from all.datasets import Dataset, Schema, read_dataset
from all.datasets.log import Spaces
from all.environments.source import EnvironmentSettings
from all.presets.run_builder import RunBuilder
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
    keys, duration = next(iter(forms.values())).info_keys, builder.settings.get("duration")
    if duration:
        keys = [*([keys] if isinstance(keys, str) else keys), duration]
    return read_dataset(run.dataset, run.columns, None, limit, schema=schema, info_keys=keys, amounts=amounts)


def unbounded(schema: Schema) -> Schema:
    """For another dataset, whose continuous actions may exceed this one's range."""
    return replace(schema, action_space=None)  # type: ignore[arg-type]


def training_data(
    run: RunSettings, spaces: Spaces, limit: int | None, keys: Collection[str], read: Dataset | None
) -> Dataset:
    """Reuses the dataset already `read`, unless it lacks info `keys` that the built agent needs."""
    if read and (isinstance(keys, Mapping) or read.extras.keys() >= ({keys} if isinstance(keys, str) else {*keys})):
        return read
    schema = read.schema if read else inherited_schema(run)
    return read_dataset(run.dataset, run.columns, spaces, limit, schema=schema, info_keys=keys)


def inherited_schema(run: RunSettings) -> Schema | None:
    """Weights from `--init` expect their own log's columns, labels and units."""
    stored = read_record(RunFolder(run.init).config).get("schema") if run.init else None
    schema = Schema.from_json(stored) if stored else None
    return schema if schema and (schema.observations or schema.actions) else None
