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
    # Waiting for enrolment keeps an issue opened just after start-up from counting as old. A cluster does not wait:
    # there, one Repository that cannot be read would take every gateway out of service.
    unenrolled = [
        names.repository_workflow(project, repo)
        for project, tenant in services.catalog.tenants.items()
        for repo in tenant.policy.repositories
        if services.settings.runner == "local"
    ]

    @routes.get("/healthz")
    async def healthz() -> dict[str, bool]:
        return {"ok": True}

    @routes.get("/readyz")
    async def readyz() -> dict[str, bool]:
        """Ready means that a webhook sent now will be acted on."""
        async with asyncio.timeout(PROBE_SECONDS):
            await workflows.client.service_client.check_health()
            for name in list(unenrolled):
                if not await workflows.query(name, "enrolled", bool):
                    raise Refusal(503, "not-ready", f"{name} has not been read from the forge yet.")
                unenrolled[:] = [other for other in unenrolled if other != name]
        return {"ok": True}

    @routes.get("/metrics")
    async def metrics() -> Response:
        if gateway:
            with suppress(*FAILURES):
                await asyncio.wait_for(_take_stock(services), PROBE_SECONDS)
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return routes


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
