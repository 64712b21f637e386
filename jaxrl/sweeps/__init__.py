"""Many runs: seeds times a grid, populations and studies."""
