import logging
import sys

import structlog
from structlog.typing import EventDict, WrappedLogger

from towpath.model.plain_text import harmless
from towpath.runtime.settings.process import LogSettings


def configure_logging(settings: LogSettings) -> None:
    as_text = settings.format == "text" or (settings.format == "auto" and sys.stderr.isatty())
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            _without_blanks,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            # Not the console renderer's own tracebacks: they print local variables, which hold secrets.
            structlog.processors.format_exc_info,
            *([_for_a_terminal] if as_text else []),
            structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
            )
            if as_text
            else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, settings.level.upper())),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.basicConfig(handlers=[_LibraryLines()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # It quotes URLs, which are its secrets.
    logging.getLogger("apprise").propagate = False


def _without_blanks(_: WrappedLogger, __: str, line: EventDict) -> EventDict:
    return {name: value for name, value in line.items() if value is not None}


def _for_a_terminal(_: WrappedLogger, __: str, line: EventDict) -> EventDict:
    return {name: harmless(value) if isinstance(value, str) else value for name, value in line.items()}


class _LibraryLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING
        structlog.get_logger().log(level, record.getMessage(), library=record.name, exc_info=record.exc_info)
