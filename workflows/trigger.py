"""The Trigger workflow: what a schedule, an alert or `tatara run` starts. It starts a Task if there is work for one."""

from temporalio import workflow
from temporalio.exceptions import WorkflowAlreadyStartedError

from crds.vocabulary import Origin
from rules import names
from rules.occasions import Launched, Occasion
from rules.shell import Job
from workflows.lanes import perform


@workflow.defn(name="Trigger")
class TriggerWorkflow:
    @workflow.run
    async def run(self, occasion: Occasion) -> Launched:
        only = names.trigger_workflow(occasion.project, f"{occasion.origin}{occasion.suffix}")
        if workflow.info().workflow_id != only:
            # A Schedule adds the time to the id. Under the plain one, a tick and `tatara run` cannot overlap.
            try:
                return await workflow.execute_child_workflow(TriggerWorkflow.run, occasion, id=only)
            except WorkflowAlreadyStartedError:
                return Launched(task=None, why_not=f"{only} is running")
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
