"""What is compared. Every contender gets these same settings, under our names."""

PLAIN = {"normalize_observations": False, "normalize_rewards": False, "anneal_lr": False}
NORMALIZED = PLAIN | {"normalize_observations": True, "normalize_rewards": True}
NETWORK = {"hidden_sizes": [64, 64], "activation": "tanh", "vf_coef": 0.5, "ent_coef": 0.0, "log_std_init": 0}


def case(env_id, algo, peers, steps, peer_steps, common=PLAIN, **settings):
    """Peers that are much slower run `peer_steps`."""
    return {"env_id": env_id, "algo": algo, "peers": peers, "steps": steps, "peer_steps": peer_steps,
            "settings": NETWORK | common | settings}  # fmt: skip


def dqn(env_id, steps, peer_steps, **settings):
    plain = {"num_envs": 4, "double_q": False, "n_step": 1, "exploration_fraction": 0.001}
    plain |= {"replay_capacity": 20_000, "min_replay_capacity_fraction": 0.01, "target_network_update_period": 4000}
    return case(env_id, "dqn", ["sb3-dqn"], steps, peer_steps) | {"settings": plain | settings}


def arena(task, steps, peer_steps, width):
    """Our recipe against the course's YAML; and ours again with the YAML's network and three passes."""
    equal = {"simulator": "builtin", "hidden_sizes": [width, width], "update_epochs": 3}
    peers = ["rlcourse-equal", "mlagents"]
    return case(task, "ppo", peers, steps, peer_steps) | {"settings": {"simulator": "builtin"}, "equal": equal}


SB3 = ["sb3", "sb3-subprocesses"]
# As WORKERS x GAMES EACH, and in its one-process mode.
SAMPLE_FACTORY = [f"sample-factory {split}" for split in ("2x8", "4x4", "2x16", "2x32", "serial")]
CASES = {
    "cartpole": case(
        "CartPole-v1", "ppo", ["rejax", "sb3"], 500_000, 500_000, num_envs=4, num_steps=128, num_minibatches=4,
        update_epochs=4, learning_rate=2.5e-4, gamma=0.99, gae_lambda=0.95, ent_coef=0.01,
    ),
    "pendulum": case(
        "Pendulum-v1", "ppo", ["rejax", "sb3"], 300_000, 60_000, num_envs=4, num_steps=1024, num_minibatches=16,
        update_epochs=2, learning_rate=1e-3, gamma=0.9, gae_lambda=0.95, activation="relu",
    ),
    "lunarlander": case(
        "LunarLander-v3", "ppo", SB3, 98_304, 98_304, num_envs=16, num_steps=1024, num_minibatches=256,
        update_epochs=4, learning_rate=3e-4, gamma=0.999, gae_lambda=0.98, ent_coef=0.01,
    ),
    "antbullet": case(
        "pybullet_envs_gymnasium:AntBulletEnv-v0", "a2c", SB3, 24_000, 24_000, NORMALIZED, num_envs=4, num_steps=8,
        learning_rate=9.6e-4, gamma=0.99, gae_lambda=0.9, vf_coef=0.4, log_std_init=-1,
    ),
    "pandareach": case(
        "panda_gym:PandaReachDense-v3", "a2c", SB3, 10_000, 10_000, NORMALIZED, num_envs=4, num_steps=5,
        learning_rate=7e-4, gamma=0.99, gae_lambda=1.0,
    ),
    "doom": case(
        "doom_health_gathering_supreme", "ppo", SAMPLE_FACTORY,
        80_000, 50_000, num_envs=16, num_steps=32, num_minibatches=4, update_epochs=2, learning_rate=1e-3, gamma=0.95,
        gae_lambda=0.9, hidden_sizes=[128], activation="relu", resolution=[64, 48],
    ),
    "ray-ppo": case(
        "CartPole-v1", "ppo", ["rllib"], 400_000, 40_000, workers=2, num_envs=16, num_steps=128, num_minibatches=8,
        update_epochs=4, learning_rate=1e-3, gamma=0.99, gae_lambda=0.95,
    ),
    "ray-impala": case(
        "CartPole-v1", "impala", ["rllib"], 1_000_000, 120_000, workers=2, num_envs=8, num_steps=64,
        learning_rate=1e-3, gamma=0.99, gae_lambda=1.0,
    ),
    "cartpole-dqn": dqn(
        "CartPole-v1", 200_000, 30_000, hidden_sizes=[64, 64], batch_size=64, gradient_steps=16, num_steps=16,
        reward_bounds=None,
    ),
    "pong-dqn": dqn(
        "PongNoFrameskip-v4", 6000, 4000, network="nature", channels=[32, 64, 64], hidden_sizes=[512], dueling=False,
        batch_size=32, gradient_steps=1, num_steps=1,
    ),
    "snowball": arena("snowball", 800_000, 25_000, width=256),
    "pyramids": arena("pyramids", 800_000, 15_000, width=512),
    "soccer": arena("soccer", 400_000, 62_000, width=512),
}  # fmt: skip
