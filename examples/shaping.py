"""A bonus for seldom visited places: all train dqn MountainCar-v0 --extension examples/shaping.py:Visits"""

from dataclasses import dataclass

import torch

from all import train
from all.core import Settings, setting
from all.extensions import Extension


class Visits(Extension):
    @dataclass(frozen=True)
    class Config(Settings):
        visit_bonus: float = setting(1.0, "reward for the first visit of a cell", at_least=0)
        cell_size: float = setting(0.05, "width of a cell, in the observation's units", above=0)

    def build(self, kit):
        self.visits = {}  # plain values are saved with the run, so a resume goes on counting

    def observe(self, states):
        cells = [str(cell) for cell in (states.observation / self.config.cell_size).floor().tolist()]
        for cell in cells:
            self.visits[cell] = self.visits.get(cell, 0) + 1
        return {"visits": torch.tensor([float(self.visits[cell]) for cell in cells])}

    def transform(self, batch):
        visits = batch.next_states["visits"].clamp(min=1)  # a dataset's rows have 0
        return batch.replace(rewards=batch.rewards + self.config.visit_bonus / visits.sqrt())


if __name__ == "__main__":
    print(train("dqn", "CartPole-v1", steps=3_000, extension=Visits).evaluate())
