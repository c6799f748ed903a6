"""Trains default presets with each core, on tasks that cannot be solved without memory.

    python benchmarks/cores.py --out runs/cores [--only REGEX] [--jobs N]

Recall shows a cue, and asks for it ten steps later: guessing scores 0.5. The others have their velocities hidden.
Repeating the command runs only what is unfinished.
"""

from pathlib import Path

from scores import Row, main

RECALL = f"{Path(__file__).resolve().parents[1] / 'tests/tasks.py'}:Recall"


def recalling(agent: str, core: str) -> Row:
    settings = ("core", core), ("steps", 30_000), ("n_envs", 8)
    return Row(RECALL, agent, 0 if core == "none" else 0.9, "", seeds=1, episodes=200, settings=settings)


def blind(env: str, agent: str, core: str, target: float, published: str = "") -> Row:
    return Row(env, agent, target, published, settings=(("core", core), ("wrapper", HIDDEN)))


HIDDEN = "all.environments.wrappers:HideVelocity"
ROWS = [
    *(recalling("ppo", core) for core in ("none", "lstm", "gru", "gtrxl", "history", "tokens")),
    *(recalling("dqn", core) for core in ("none", "lstm")),
    blind("CartPole-v1", "ppo", "lstm", 475, "500"),
    blind("CartPole-v1", "ppo", "gru", 475),
    blind("CartPole-v1", "ppo", "gtrxl", 400),
    blind("CartPole-v1", "dqn", "lstm", 400),
    blind("Pendulum-v1", "ppo", "lstm", -300, "−218")._replace(episodes=100),
]

if __name__ == "__main__":
    main(ROWS, __doc__, "runs/cores")
