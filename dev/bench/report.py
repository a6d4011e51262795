"""How the benchmarks print a figure."""

import statistics


def report(subject: str, samples: list[float], unit: str, remark: str = "") -> None:
    spread = f"({min(samples):.2f} to {max(samples):.2f})" if len(samples) > 1 else ""
    line = f"{subject:42}{statistics.median(samples):8.2f} {unit:6}{spread:19}{remark}"
    print(line.rstrip(), flush=True)


def verdict(target: str, met: bool) -> str:
    return f"target {target}: {'met' if met else 'MISSED'}"
