from jaxrl.bench.result import Result, Row


def row(name="SoftPG", seconds=0.002, spread=0.1, **fields):
    times = {"median_seconds": seconds, "low_seconds": seconds * (1 - spread), "high_seconds": seconds * (1 + spread)}
    memory = {"memory_bytes": 3_000_000, "memory_source": "program"}
    return Row(**{"name": name, "batch_size": 256, "compile_seconds": 1.5, "flops": 10**8, **times, **memory} | fields)


def result(*rows, rate=2e11, **system):
    return Result({"device": "cpu", "jax": "0.10.2"} | system, rate, rows)
