"""Why a run ends before its runtime has had its say."""


class CannotStart(Exception):
    """The workspace or the runtime is not usable, and waiting will not help."""


class Outage(Exception):
    """The gateway, the forge or the model is unavailable for now."""


class RunOver(Exception):
    """The gateway no longer accepts this run's token."""
