"""What the rules count. They run in an activity, so a replay counts nothing twice."""

from prometheus_client import Counter, Histogram

_COUNTERS = {
    "transitions": Counter("tatara_transitions_total", "Edges that Tasks took.", ["source", "target"]),
    "parks": Counter("tatara_parks_total", "Parks entered.", ["reason"]),
    "runs": Counter("tatara_runs_total", "Runs that ended.", ["kind", "result"]),
    "merges": Counter("tatara_merges_total", "Merge calls.", ["result"]),
    "internal_issues": Counter("tatara_internal_issues_total", "Faults that agents reported.", ["kind"]),
    "approval_refused": Counter("operator_approval_refused_total", "Refusals of the approval gate.", ["reason"]),
}
_QUEUE_WAIT = Histogram(
    "tatara_queue_wait_seconds", "Time from wanting a run to getting its slot.", buckets=(1, 10, 60, 600, 3600, 21600)
)


def record(metric: str, labels: dict[str, str], amount: float) -> None:
    if metric == "queue_wait":
        _QUEUE_WAIT.observe(amount)
    else:
        _COUNTERS[metric].labels(**labels).inc(amount)
