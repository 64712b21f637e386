"""Recipes: short functions that compose public parts into an `Agent`."""

from jaxrl.agents.a2c import a2c
from jaxrl.agents.a3c import a3c
from jaxrl.agents.awr import awr
from jaxrl.agents.bc import bc
from jaxrl.agents.ddpg import ddpg, td3
from jaxrl.agents.dqn import dqn
from jaxrl.agents.feudal import feudal
from jaxrl.agents.iql import iql
from jaxrl.agents.naf import naf
from jaxrl.agents.offline_awr import offline_awr
from jaxrl.agents.ppo import ppo
from jaxrl.agents.ppo_kl import ppo_kl
from jaxrl.agents.presets import preset
from jaxrl.agents.recipe import Recipe
from jaxrl.agents.reinforce import reinforce
from jaxrl.agents.sac import sac
from jaxrl.agents.sac_variants import crossq, droq, redq, tqc
from jaxrl.agents.sql import sql
from jaxrl.agents.td3_bc import td3_bc
from jaxrl.agents.trpo import trpo

RECIPES: dict[str, Recipe] = {name: x for name, x in sorted(globals().items()) if isinstance(x, Recipe)}

__all__ = [
    "RECIPES",
    "a2c",
    "a3c",
    "awr",
    "bc",
    "crossq",
    "ddpg",
    "dqn",
    "droq",
    "feudal",
    "iql",
    "naf",
    "offline_awr",
    "ppo",
    "ppo_kl",
    "preset",
    "redq",
    "reinforce",
    "sac",
    "sql",
    "td3",
    "td3_bc",
    "tqc",
    "trpo",
]
