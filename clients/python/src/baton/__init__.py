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
from ._worker import Worker, worker

__all__ = [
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
    "InvalidRequestError",
    "Job",
    "MayHaveRunError",
    "NeedsInputError",
    "NotFoundError",
    "OutputError",
    "PartialError",
    "Stopped",
    "TaskError",
    "TextPiece",
    "UnavailableError",
    "Worker",
    "v1",
    "worker",
]
