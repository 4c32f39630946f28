"""Logs for people on a terminal, and as JSON lines anywhere else."""

import logging
import sys
from asyncio import CancelledError

import structlog
from temporalio.exceptions import ApplicationError


def configure() -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # A traceback with local variables would show secrets.
        structlog.processors.format_exc_info,
    ]
    renderer = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(ensure_ascii=False)
    )
    structlog.configure([*shared, renderer], logger_factory=structlog.PrintLoggerFactory(sys.stderr))

    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared))
    # The activities say in one line why they failed, where a forge is the cause. The SDK would add a traceback.
    # It would also take it for a failure when a watcher is cancelled by a shutdown or a continue-as-new.
    expected = (ApplicationError, CancelledError)
    handler.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], expected)))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
