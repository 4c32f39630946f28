"""Runs each agent in a pod. The pod's name follows from the run, so any worker finds it, and none remembers it."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress

from activities.runners import pods
from activities.runners.base import Launch, StartFailed
from config.kube import TASK_LABEL, Kube, KubeError, Object
from config.settings import Settings
from rules.exits import Exit
from rules.runs import RunId

SILENT_NODE_SECONDS = 45
"""A pod that is still there this long after its deletion is on a node that no longer answers."""


class KubernetesRunner:
    """A KubeError from any method means that it should be tried again."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.kube = Kube(settings.namespace)

    async def start(self, launch: Launch) -> None:
        try:
            for item in pods.objects(launch, self._settings):
                await self.kube.create(item)
        except KubeError as error:
            if not error.refused:
                raise
            # A quota refuses even the pod that an earlier attempt created.
            if not await self._pod(launch.run):
                await self.remove(launch.run)
                raise StartFailed(f"Kubernetes refused the run: {error}") from error

    async def watch(self, run: RunId, known: str) -> Exit | str:
        pod = await self._pod(run, until=lambda pod: pods.ending(pod) is not None or pods.delay(pod) != known)
        return pods.ending(pod) or pods.delay(pod or {})

    async def stop(self, run: RunId, grace: float) -> Exit:
        pod = await self._pod(run)
        if pod and pods.has_started(pod):
            with suppress(TimeoutError):
                async with asyncio.timeout(grace):
                    pod = await self._pod(run, until=lambda pod: pods.ending(pod) is not None)
        await self.remove(run)
        if ending := pods.ending(pod):
            return ending
        try:
            async with asyncio.timeout(SILENT_NODE_SECONDS):
                await self._pod(run, until=lambda pod: pods.ending(pod) is not None)
        except TimeoutError:
            return Exit(cause="lost", detail="the pod's node does not answer")
        if pod and not pods.has_started(pod):
            return Exit(cause="failed-start", detail=pods.delay(pod) or "the pod was still being created")
        return Exit(cause="exited", detail="the run was stopped")

    async def discard(self, task: str, incarnation: int) -> None:
        for run in await self.runs(f"{pods.AGENTS},{TASK_LABEL}={task}"):
            if run.incarnation == incarnation:
                await self.remove(run)
        await self.kube.delete("PersistentVolumeClaim", pods.volume_name(task, incarnation))

    async def runs(self, selector: str = pods.AGENTS) -> set[RunId]:
        """The runs that have left anything in the cluster."""
        found = [await self.kube.find(kind, labelSelector=selector) for kind in ("Secret", "Pod")]
        return {pods.run_of(item) for items in found for item in items}

    async def remove(self, run: RunId) -> None:
        # The Secret is created first and deleted last, so `runs` also finds what was only half made or half removed.
        for kind in ("Pod", "NetworkPolicy", "Secret"):
            await self.kube.delete(kind, pods.pod_name(run))

    async def _pod(self, run: RunId, until: Callable[[Object], bool] = lambda _: True) -> Object | None:
        """The run's pod once it meets the condition, or None once there is none."""
        name = pods.pod_name(run)
        async with aclosing(self.kube.follow("Pod", dict, fieldSelector=f"metadata.name={name}")) as changes:
            while (pod := (await anext(changes)).get(name)) and not until(pod):
                pass
        return pod
