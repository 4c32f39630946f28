"""Liveness, readiness and metrics."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from activities.scope import Services
from activities.workflows import RUNNING, tasks_query
from crds.vocabulary import ParkReason, State
from gateway.errors import FAILURES
from rules import names
from rules.replies import Refusal

PROBE_SECONDS = 3
# These are read from Temporal, so they are right after a restart and every gateway gives the same. Take the max.
TASKS = Gauge("tatara_tasks", "Open Tasks by state.", ["state"])
PARKED = Gauge("tatara_tasks_parked", "Parked Tasks by reason.", ["reason"])
QUEUE = Gauge("tatara_queue_runs", "Runs that hold a slot or wait for one.", ["project", "status"])


def router(services: Services, gateway: bool) -> APIRouter:
    routes, workflows = APIRouter(), services.workflows
    enrolled: set[str] = set()

    @routes.get("/healthz")
    async def healthz() -> dict[str, bool]:
        return {"ok": True}

    @routes.get("/readyz")
    async def readyz() -> dict[str, bool]:
        """Ready means that a webhook sent now will be acted on."""
        async with asyncio.timeout(PROBE_SECONDS):
            await workflows.client.service_client.check_health()
            for name in _awaiting_enrolment(services) - enrolled:
                if not await workflows.query(name, "enrolled", bool):
                    raise Refusal(503, "not-ready", f"{name} has not been read from the forge yet.")
                enrolled.add(name)
        return {"ok": True}

    @routes.get("/metrics")
    async def metrics() -> Response:
        if gateway:
            with suppress(*FAILURES):
                await asyncio.wait_for(_take_stock(services), PROBE_SECONDS)
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return routes


def _awaiting_enrolment(services: Services) -> set[str]:
    """Until a repository is enrolled, an issue opened there would count as old.

    A cluster does not wait: one Repository that cannot be read would take every gateway out of service.
    """
    tenants = services.catalog.tenants.items() if services.settings.runner == "local" else ()
    return {names.repository_workflow(name, repo) for name, tenant in tenants for repo in tenant.policy.repositories}


async def _take_stock(services: Services) -> None:
    workflows = services.workflows
    for gauge, attribute, values in ((TASKS, "State", State), (PARKED, "ParkReason", ParkReason)):
        for value in values:
            counted = await workflows.client.count_workflows(tasks_query(RUNNING, **{attribute: value}))
            gauge.labels(value).set(counted.count)
    for project in services.catalog.tenants:
        queue = await workflows.query(names.project_workflow(project), "queue", dict[str, int]) or {}
        for status, runs in queue.items():
            QUEUE.labels(project, status).set(runs)
