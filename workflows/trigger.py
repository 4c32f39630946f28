"""The Trigger workflow: what a schedule, an alert or `tatara run` starts. It starts a Task if there is work for one."""

from temporalio import workflow

from crds.vocabulary import Origin
from rules.occasions import Launched, Occasion
from rules.shell import Job
from workflows.lanes import perform


@workflow.defn(name="Trigger")
class TriggerWorkflow:
    @workflow.run
    async def run(self, occasion: Occasion) -> Launched:
        if not occasion.suffix:
            occasion = occasion.model_copy(update={"suffix": f"{workflow.info().start_time:%Y%m%d-%H%M%S}"})
        if occasion.origin is Origin.BRAINSTORM:
            refinement = occasion.model_copy(update={"origin": Origin.REFINE})
            await _do("Launch", refinement, "Start a refine Task")
            await _do("Outlast", refinement, "Wait for it to end or park")
        return Launched.model_validate(await _do("Launch", occasion, f"Start a {occasion.origin} Task"))


async def _do(activity: str, occasion: Occasion, summary: str) -> object:
    job = Job(
        activity=activity, argument=occasion.model_dump(mode="json"), lane="", key="", summary=summary, endless=True
    )
    return await perform(occasion.project, job)
