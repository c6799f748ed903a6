"""An experiment from presets, one of them with a model of its own."""

from all.presets.classic_control import a2c, dqn

from all import nn
from all.environments import GymEnvironment
from all.experiments import run_experiment
from all.presets import continuous


def narrow(env):
    return nn.Sequential(nn.Linear(env.state_space.shape[0], 7), nn.ReLU(), nn.Linear(7, env.action_space.n))


def linear_policy(env):
    return nn.Linear(env.state_space.shape[0], 2 * env.action_space.shape[0])


if __name__ == "__main__":
    agents = [
        a2c.device("cpu").hyperparameters(n_envs=2, entropy_loss_scaling=0.02),
        dqn.device("cpu").name("narrow").hyperparameters(model_constructor=narrow, replay_start_size=100),
    ]
    run_experiment(agents, [GymEnvironment("CartPole-v1", "cpu")], 300, quiet=True, test_episodes=2)
    sac = continuous.sac.device("cpu").hyperparameters(
        policy_model_constructor=linear_policy, lr_q=2e-3, replay_start_size=180, replay_buffer_size=1e3
    )
    run_experiment(sac, GymEnvironment("Pendulum-v1", "cpu"), 199, quiet=True, test_episodes=1)
