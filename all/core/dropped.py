"""Public names of autonomous-learning-library 0.9 that are gone, with what replaces each."""

from collections.abc import Callable
from typing import NoReturn

_CHECKPOINTS = "the run folder, whose checkpoints hold every approximation"
_TRAIN = "all.train, or all.experiments.run_experiment"
_GAMES = 'all.train(agent, "pettingzoo:ID")'
_MODELS = "the settings hidden, encoder, dueling and noisy, or a model_constructor of your own"
REPLACEMENTS = {
    "all.agents": {"Multiagent": "all.agents.Agent"},
    "all.approximation": dict.fromkeys(["Checkpointer", "DummyCheckpointer", "PeriodicCheckpointer"], _CHECKPOINTS),
    "all.environments": {
        "DuplicateEnvironment": "GymEnvironment.duplicate(n)",
        "Environment": "a gymnasium.Env, given to GymEnvironment or to all.train",
        "MultiagentAtariEnv": 'all.train(agent, "pettingzoo:atari/pong-v3")',
        "MultiagentEnvironment": _GAMES,
        "MultiagentPettingZooEnv": _GAMES,
        "PybulletEnvironment": 'GymEnvironment("module:Id"), or MujocoEnvironment',
    },
    "all.experiments": {
        **dict.fromkeys(["Experiment", "ParallelEnvExperiment", "SingleEnvExperiment"], _TRAIN),
        "MultiagentEnvExperiment": _GAMES,
        "SlurmExperiment": "the command all sweep --slurm",
        "load_and_watch": "the command all watch DIR",
    },
    "all.memory": {"ReplayBuffer": "all.memory.ExperienceReplayBuffer"},
    "all.nn": {
        "Aggregation": "all.nn.Dueling",
        "td_loss": "all.functional.squared_error or all.functional.huber",
        "weighted_mse_loss": "all.functional.weighted_mean(squared_error(values, targets), weights)",
        "weighted_smooth_l1_loss": "all.functional.weighted_mean(huber(values, targets), weights)",
    },
    "all.optim": {"Schedulable": "a plain class: a LinearScheduler acts as a number wherever it is kept"},
    "all.presets": {"IndependentMultiagentPreset": f"{_GAMES}, in which players learn independently"},
}


def dropped_names(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`. It raises `ImportError`, since `from ... import` would swallow any other message."""

    def refuse(name: str) -> NoReturn:
        is_model = module.endswith(".models") and name.startswith(("fc_", "dueling_", "nature_"))
        replacement = _MODELS if is_model else REPLACEMENTS.get(module, {}).get(name)
        if replacement:
            raise ImportError(f"{module}.{name} of autonomous-learning-library is not kept; use {replacement}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return refuse
