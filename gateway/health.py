"""Liveness, readiness and metrics."""

import asyncio

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from activities.scope import Services
from gateway.stock import Stock
from rules import names
from rules.replies import Refusal

PROBE_SECONDS = 3


def router(services: Services, gateway: bool) -> APIRouter:
    routes, workflows = APIRouter(), services.workflows
    enrolled: set[str] = set()

    @routes.get("/healthz")
    async def healthz() -> dict[str, bool]:
        """The process is alive."""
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
        """For Prometheus. A worker serves its counters, and a gateway the gauges too."""
        stock = Stock()
        if gateway:
            await stock.take(services)
        return Response(generate_latest() + generate_latest(stock.registry), media_type=CONTENT_TYPE_LATEST)

    return routes


def _awaiting_enrolment(services: Services) -> set[str]:
    """Until a repository is enrolled, an issue opened there would count as old.

    A cluster does not wait: one Repository that cannot be read would take every gateway out of service.
    """
    tenants = services.catalog.tenants.items() if services.settings.runner == "local" else ()
    return {names.repository_workflow(name, repo) for name, tenant in tenants for repo in tenant.policy.repositories}
