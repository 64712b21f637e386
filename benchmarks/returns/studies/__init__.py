"""Every study of returns, by name."""

from benchmarks.returns.studies import abilities, classic, defaults, episodes, evidence, mujoco, suites

_MODULES = (classic, mujoco, defaults, evidence, abilities, episodes, suites)
STUDIES = {name: study for module in _MODULES for name, study in module.STUDIES.items()}
