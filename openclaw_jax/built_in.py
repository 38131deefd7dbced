"""The names of all that ships with the package. This is the one place that lists applications."""

from openclaw_jax.core import preset_tables, registry, renamed

AGENTS = {
    "ppo": ("agents.ppo:PPO", "Proximal policy optimisation; any actions, masks, memory"),
    "trpo": ("agents.trpo:TRPO", "Trust region policy optimisation; any actions, masks, memory"),
    "a2c": ("agents.a2c:A2C", "Advantage actor-critic; any actions, masks, memory"),
    "td3": ("agents.td3:TD3", "Twin delayed DDPG; bounded continuous or MultiDiscrete actions"),
    "dqn": ("agents.dqn:DQN", "Deep Q-learning; Discrete actions, masks"),
    "sac": (
        "agents.sac:SAC",
        "Soft actor-critic; bounded continuous, or Discrete actions and masks",
    ),
    "flashsac": (
        "agents.flash_sac:FlashSAC",
        "SAC that learns from fewer steps; bounded continuous or MultiDiscrete actions",
    ),
    "pqn": ("agents.pqn:PQN", "Q-learning without replay; Discrete actions, masks, memory"),
    "iql": ("agents.iql:IQL", "Implicit Q-learning, for logged data; the actions of SAC"),
    "td3bc": ("agents.td3_bc:TD3BC", "TD3 with cloning, for logged data; the actions of TD3"),
    "bc": ("agents.bc:BC", "Behaviour cloning, from logged data alone; any actions, masks"),
    "ippo": ("agents.mappo:IPPO", "PPO for several agents that share a policy"),
    "mappo": ("agents.mappo:MAPPO", "The same, with a critic that sees the whole world"),
    "recommender": (
        "recommender.published.agent:Recommender",
        "Asks or recommends; Recommend-v0 only",
    ),
    "belief_recommender": (
        "recommender.belief.agent:BeliefRecommender",
        "The same, for people who make mistakes; Recommend-v1 only",
    ),
}

ENVS = {
    "CartPole-v1": ("envs.cartpole:CartPole", "Balance a pole; 2 actions"),
    "CartPoleNoVel-v1": ("envs.cartpole:CartPoleWithoutVelocities", "The same without velocities"),
    "Acrobot-v1": ("envs.acrobot:Acrobot", "Swing a two-link chain up; 3 actions"),
    "Pendulum-v1": ("envs.pendulum:Pendulum", "Swing a rod upright; continuous"),
    "MountainCar-v0": ("envs.mountain_car:MountainCar", "Rock out of a valley; 3 actions"),
    "MountainCarContinuous-v0": (
        "envs.mountain_car:MountainCarContinuous",
        "Rock out of a valley; continuous",
    ),
    "ArmReach-v0": ("envs.arm_reach:ArmReach", "Reach a goal with a sparse reward; continuous"),
    "Alignment-v1": ("alignment.simulation.env:Alignment", "Suit a simulated user; 4 choices"),
    "Traffic-v0": ("traffic.model.env:Traffic", "Freeway speed limits; 3 zones of 9 levels"),
    "Corridor-v0": (
        "traffic.model.corridor:Corridor",
        "The same on your own road, from a corridor file",
    ),
    "Recommend-v0": (
        "recommender.published.env:Recommend",
        "Find a simulated user's item by asking",
    ),
    "Recommend-v1": ("recommender.belief.env:RecommendV1", "The same, with a user who errs"),
    "Territory-OpenDuel-v0": ("territory.game.env:OpenDuel", "Conquest under fog; 2 on 10×10"),
    "Territory-MazeDuel-v0": ("territory.game.env:MazeDuel", "The same for 2 in a 9×9 maze"),
    "Territory-Open-v0": ("territory.game.env:Open", "The same for 3 to 8 on 20×20"),
    "Territory-Maze-v0": ("territory.game.env:Maze", "The same for 3 to 8 in a 19×19 maze"),
}

# Environments that earlier releases stored under another name or class.
RENAMED_ENVS = {
    "Alignment-v0": renamed.Successor("Alignment-v1", "Alignment", {"family": "graded"}),
    "Alignment-v1": renamed.Successor("Alignment-v1", "Alignment", {}),
}

ADAPTERS = {
    "brax": "envs.adapters.brax:Brax",
    "gymnasium": "envs.adapters.gymnasium:Gymnasium",
    "gymnax": "envs.adapters.gymnax:Gymnax",
    "jumanji": "envs.adapters.jumanji:Jumanji",
    "pgx": "envs.adapters.pgx:Pgx",
    "craftax": "envs.adapters.craftax:Craftax",
    "xminigrid": "envs.adapters.xminigrid:XMiniGrid",
    "playground": "envs.adapters.playground:Playground",
    "jaxmarl": "envs.adapters.jaxmarl:JaxMarl",
    "envpool": "envs.adapters.envpool:EnvPool",
}

ARCHITECTURES = {
    "dense": "agents.architecture:Dense",
    "board": "territory.networks.architectures:Board",
    "board_paths": "territory.networks.architectures:BoardPaths",
    "board_armies": "territory.networks.architectures:BoardArmies",
    "board_symmetric": "territory.networks.architectures:BoardSymmetric",
}

FAMILIES = {
    "minatar": "gymnax:*-MinAtar",
    "brax": "brax:*",
    "mujoco": "*:Ant-v*|*:HalfCheetah-v*|*:Hopper-v*|*:Humanoid-v*|*:Walker2d-v*",
}

PACKAGES_WITH_PRESETS = ("agents", "alignment", "traffic", "recommender", "territory")


def register() -> None:
    """Fill the registry. Nothing that it names is imported yet."""

    def add(table: registry.Registry, name: str, target: str, summary: str = "") -> None:
        table.entries[name] = registry.Entry(f"openclaw_jax.{target}", summary, built_in=True)

    for table, described in ((registry.AGENTS, AGENTS), (registry.ENVS, ENVS)):
        for name, (target, summary) in described.items():
            add(table, name, target, summary)
    for table, targets in (
        (registry.ADAPTERS, ADAPTERS),
        (registry.ARCHITECTURES, ARCHITECTURES),
    ):
        for name, target in targets.items():
            add(table, name, target)
    for package in PACKAGES_WITH_PRESETS:
        add(preset_tables.PRESET_TABLES, package, f"{package}.presets:PRESETS")
    for kind in ("suite", "baseline", "quick", "gpu", "general"):
        add(preset_tables.PRESET_TABLES, kind, f"agents.{kind}_presets:PRESETS")
    renamed.SUCCESSORS.update(RENAMED_ENVS)
    preset_tables.FAMILIES.update(FAMILIES)
    add(registry.SUMMARIES, "Run", "reporting.report:summary_html")
