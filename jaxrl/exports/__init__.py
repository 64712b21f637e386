"""What leaves jaxrl as one file: a policy that runs without it, or a video."""
