"""Writes pendulum.csv, the log of a rough controller that often acts at random, for docs/log.md."""

import csv

import gymnasium
import numpy as np


def control(cos, sin, speed):
    """Balance near the top; elsewhere, swing until there is just enough energy to get there."""
    if cos > 0.9:
        return -10 * sin - 2 * speed
    return 2 * np.sign(speed * (15 * (1 - cos) - speed**2 / 2))


if __name__ == "__main__":
    env, random = gymnasium.make("Pendulum-v1"), np.random.default_rng(0)
    with open("pendulum.csv", "w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["trial", "cos", "sin", "speed", "torque", "score"])
        for trial in range(100):
            observation, _ = env.reset(seed=trial)
            for _ in range(200):
                torque = random.uniform(-2, 2) if random.random() < 0.7 else np.clip(control(*observation), -2, 2)
                following, reward, *_ = env.step([torque])
                log.writerow([trial, *observation, torque, reward])
                observation = following
