"""The attack benchmark's records as Markdown tables."""

from collections import defaultdict
from typing import Any

import numpy as np
from records import Record

HEADINGS = (
    "Model",
    "Case",
    "Images",
    "Result",
    "Best peer's",
    "Ratio",
    "Gradients",
    "Peer's",
    "First call, s",
    "Warm, s",
    "Fastest peer",
    "Its time, s",
    "Speed-up",
    "MB",
    "Peer's",
)


def distances(record: Record) -> np.ndarray:
    return np.array([np.inf if d is None else d for d in record["distances"]])


def line(record: Record) -> str:
    """One record, for the log."""
    about = f"{record['model']:20} {record['name']:34} n={record['count']:<5}"
    if "missing" in record:
        return f"{about}not measured: {record['missing']} is not installed"
    found = distances(record)
    return (
        f"{about}fooled {np.isfinite(found).sum():<5}median {np.median(found):<9.4g}"
        f"gradients {record['gradients']:<8.1f}first {record['first']:<8.3f}"
        f"warm {record['warm']:<9.4f}{record['megabytes']:.0f} MB"
    )


def tables(records: list[Record], cases: dict[str, dict[str, Any]], prefix: str) -> str:
    """A table for each group of cases. Quality is set against the best peer, time the fastest."""
    records = [record for record in records if "missing" not in record]
    index = {(record["model"], record["name"], record["count"]): record for record in records}
    rows, speed_ups = defaultdict(list), defaultdict(list)
    for model, titled in cases.items():
        for title, case in titled.items():
            for count in sorted({record["count"] for record in records}):
                ours = index.get((model, f"{prefix} {title}", count))
                peers = [
                    index[key] for name in case.peers if (key := (model, name, count)) in index
                ]
                if ours is None or not peers:
                    continue
                fastest = min(peers, key=lambda peer: peer["warm"])
                speed_up = fastest["warm"] / ours["warm"]
                speed_ups[case.group, count].append(speed_up)
                quality = _quality(case, distances(ours), np.array([distances(p) for p in peers]))
                rows[case.group].append(
                    [
                        *(model, title, count, *quality),
                        *(f"{record['gradients']:.0f}" for record in (ours, fastest)),
                        *(f"{ours['first']:.1f}", f"{ours['warm']:.3g}", fastest["name"]),
                        *(f"{fastest['warm']:.3g}", f"{speed_up:.1f}×"),
                        *(f"{record['megabytes']:.0f}" for record in (ours, fastest)),
                    ]
                )
    lines = []
    for group, body in rows.items():
        lines += [f"\n## {group}\n", *map(_row, [HEADINGS, ["---"] * len(HEADINGS), *body]), ""]
        lines += [
            f"- {count} images: geometric mean {np.exp(np.log(values).mean()):.2f}× over "
            f"{len(values)} cases, least {min(values):.2f}×"
            for (name, count), values in speed_ups.items()
            if name == group
        ]
    return "\n".join(lines)


def _quality(case: Any, ours: np.ndarray, peers: np.ndarray) -> tuple[str, str, str]:
    """Images fooled within ε; or median distances, and the median ratio to each image's best."""
    if case.epsilon is not None:
        return f"{np.isfinite(ours).sum()} fooled", str(np.isfinite(peers).sum(1).max()), ""

    def median(found: np.ndarray) -> str:
        failures = np.isinf(found).sum()
        return f"{np.median(found):.4g}" + (f", {failures} failed" if failures else "")

    best = peers.min(0)
    compared = (best > 0) & (np.isfinite(best) | np.isfinite(ours))
    ratio = f"{np.median(ours[compared] / best[compared]):.3f}" if compared.any() else ""
    return median(ours), median(peers[np.median(peers, axis=1).argmin()]), ratio


def _row(cells: Any) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"
