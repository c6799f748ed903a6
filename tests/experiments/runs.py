"""Short runs, and all that they leave behind."""

from all import train
from all.storage import files
from all.storage.checkpoint import Checkpoint
from tests.agents.forms import small

QUICK = {
    "quiet": True,
    "steps": 200,
    "eval_every": 80,
    "eval_episodes": 1,
    "max_episode_steps": 17,
    "checkpoint_every": 45,
}


def stop(event):
    return False


def start(folder, name="dqn", env="CartPole-v1", agent=None, **settings):
    return train(agent or name, env, out=folder, **{**QUICK, **small(name), **settings})


def outcome(run):
    """Everything but the clock: weights, episodes, evaluations, and the whole of the last checkpoint."""
    state = Checkpoint(run.path / "checkpoint").load()
    files.write_tree(run.path / "compared", {**state, "journal": None})
    written = [(run.path / name).read_bytes() for name in ("policy.safetensors", "best.safetensors", "compared")]
    return [{**row, "seconds": 0} for row in run.episodes + run.evaluations], *written
