"""The `jaxrl` command: flags in, a library call, text out."""
