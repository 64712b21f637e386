"""The compiled tasks, one a file. `jaxrl.envs.registry` gives them their ids."""
