"""The dataset that a run learns from, read as its agent and its settings need."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from gymnasium.spaces import Box

from all.datasets import Dataset, Legend, read_dataset
from all.datasets.log import Spaces
from all.environments.source import EnvironmentSettings
from all.presets.run_builder import RunBuilder
from all.presets.run_settings import RunSettings
from all.storage.folder import RunFolder
from all.storage.record import read_record


def read_for_spaces(builder: RunBuilder) -> Dataset:
    """For a run with no ENV. Integer actions are read as continuous if the agent has no discrete form."""
    run, forms = RunSettings.pick(builder.settings), builder.recipe.forms
    limit, legend = EnvironmentSettings.pick(builder.settings).max_episode_steps, inherited_legend(run)
    amounts = "discrete" not in forms
    if legend and isinstance(legend.action_space, Box):
        legend, amounts = unbounded(legend), True
    keys = next(iter(forms.values())).info_keys
    return read_dataset(run.dataset, run.columns, None, limit, legend=legend, info_keys=keys, amounts=amounts)


def unbounded(legend: Legend) -> Legend:
    """For another dataset, whose continuous actions may exceed this one's range."""
    return replace(legend, action_space=None)  # type: ignore[arg-type]


def training_data(
    run: RunSettings, spaces: Spaces, limit: int | None, keys: Collection[str], read: Dataset | None
) -> Dataset:
    """Reuses the dataset already `read`, unless it lacks info `keys` that the built agent needs."""
    if read and (isinstance(keys, Mapping) or read.extras.keys() >= ({keys} if isinstance(keys, str) else {*keys})):
        return read
    legend = read.legend if read else inherited_legend(run)
    return read_dataset(run.dataset, run.columns, spaces, limit, legend=legend, info_keys=keys)


def inherited_legend(run: RunSettings) -> Legend | None:
    """Weights from `--init` expect their own log's columns, labels and units."""
    stored = read_record(RunFolder(run.init).config).get("legend") if run.init else None
    legend = Legend.from_json(stored) if stored else None
    return legend if legend and (legend.observations or legend.actions) else None
