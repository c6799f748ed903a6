"""Exports of policies whose items share a network, beside `predict`."""

import numpy as np
import onnxruntime
import pytest

from all import load, train
from all.core.padding import Padding
from all.core.tree import tree_leaves, tree_paths
from integration.test_c import Compiled
from tests.item_tasks import Each, Follow, Pick, Queue

pytestmark = pytest.mark.slow
SHORT = {"steps": 600, "eval_episodes": 0, "quiet": True, "lr": 0.01, "n_steps": 16}


def observations(env, policy):
    """With the same as tables, and any mask."""
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        yield observation, Padding(policy.observation_space).pad(observation), info.get("action_mask")


@pytest.mark.parametrize("task", [Follow, Queue, Each])
def test_onnx_takes_as_many_items_as_it_is_asked_to(task, tmp_path):
    run = train("ppo", task, encoder="set", out=tmp_path, **SHORT)
    session, policy = onnxruntime.InferenceSession(run.export(tmp_path / "p.onnx", items=9)), load(run.path, items=9)
    taken = set()
    for observation, tables, mask in observations(task(9), policy):
        inputs = {".".join(path) or "observation": leaf[None] for path, leaf in tree_paths(tables)}
        (action,) = session.run(None, inputs | ({} if mask is None else {"action_mask": mask[None].astype(bool)}))
        assert action[0] == pytest.approx(policy.predict(observation, action_mask=mask)[0], abs=0.01)
        taken.add(action.tobytes())
    assert len(taken) > 3


@pytest.mark.parametrize("task", [Pick, Follow])
def test_c_gives_the_same_actions(task, tmp_path):
    run = train("ppo", task, encoder="set", out=tmp_path, **SHORT)
    compiled, policy = Compiled(run), load(run.path)
    for observation, tables, _ in observations(task(), policy):
        compiled.step(np.concatenate([leaf.ravel() for leaf in tree_leaves(tables)]))
        assert compiled.action[0] == policy.predict(observation)[0]
