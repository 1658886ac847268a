"""Hand tasks to agents through Baton, and be such an agent."""

from . import v1
from ._client import AsyncClient, Client
from ._errors import (
    BatonError,
    CanceledError,
    ConflictError,
    DeniedError,
    FailedError,
    HandoffError,
    InvalidRequestError,
    MayHaveRunError,
    NeedsInputError,
    NotFoundError,
    OutputError,
    PartialError,
    Stopped,
    TaskError,
    UnavailableError,
)
from ._file import File
from ._handoff import AsyncHandoff, Handoff, TextPiece
from ._job import AsyncJob, Job
from ._listing import Approval, HandoffSummary
from ._result import Result
from ._routes import Route
from ._worker import Worker, worker

__all__ = [
    "Approval",
    "AsyncClient",
    "AsyncHandoff",
    "AsyncJob",
    "BatonError",
    "CanceledError",
    "Client",
    "ConflictError",
    "DeniedError",
    "FailedError",
    "File",
    "Handoff",
    "HandoffError",
    "HandoffSummary",
    "InvalidRequestError",
    "Job",
    "MayHaveRunError",
    "NeedsInputError",
    "NotFoundError",
    "OutputError",
    "PartialError",
    "Result",
    "Route",
    "Stopped",
    "TaskError",
    "TextPiece",
    "UnavailableError",
    "Worker",
    "v1",
    "worker",
]
