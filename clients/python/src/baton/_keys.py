"""Names sends, questions and tool calls alike in each run, so that a later run finds them."""

import copy
import hashlib
import itertools
from collections import defaultdict

import simplejson

from baton import v1

from ._errors import ConflictError
from ._scopes import Scope, Scopes


class Keys:
    """A key is a digest of the act, and the number of equal acts before it in this run."""

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._counts: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
        self._doubts: dict[str, frozenset[Scope]] = {}

    def for_send(self, envelope: v1.Envelope) -> str:
        return self._certain(self._digest(b"send " + _identity(envelope)), "send")

    def for_question(self, question: str) -> str:
        return self._certain(self._digest(f"ask {question}".encode()), "question")

    def for_tool_call(self, tool: str, arguments_json: str) -> str:
        return self._counted(self._digest(f"tool {tool} {_canonical(arguments_json)}".encode()))

    def _digest(self, act: bytes) -> str:
        """Each `once` counts for itself, because a replay skips its function."""
        return hashlib.sha256(self._scopes.name().encode() + b"\0" + act).hexdigest()[:32]

    def _counted(self, digest: str) -> str:
        return f"{digest}-{next(self._counts[digest])}"

    def _certain(self, digest: str, what: str) -> str:
        doubt = self._scopes.in_doubt()
        if self._doubts.get(digest, doubt) != doubt:
            raise key_conflict(
                f"an equal {what} came from a thread that may belong to a `once`, "
                f"so a replay could mix the two up: give each such {what} a `key` of its own"
            )
        if doubt:
            self._doubts[digest] = doubt
        return self._counted(digest)


def key_conflict(message: str) -> ConflictError:
    return ConflictError(message, reason="IDEMPOTENCY_KEY_REUSED")


def _identity(sent: v1.Envelope) -> bytes:
    """What the server compares when a child is sent again."""
    envelope = copy.deepcopy(sent)
    for part in (envelope.task, envelope.return_contract, envelope.metadata):
        part.SetInParent()
    envelope.task.ClearField("due")
    envelope.return_contract.ClearField("output_schema_json")
    envelope.metadata.ClearField("labels")
    for message, field in [
        (envelope, "payload_json"),
        (envelope.metadata, "extensions_json"),
        (envelope.delivery.fallback_result, "output_json"),
        *((part, "json") for artifact in envelope.state.artifacts for part in artifact.parts),
    ]:
        if text := getattr(message, field):
            setattr(message, field, _canonical(text))
    return envelope.SerializeToString(deterministic=True)


def _canonical(text: str) -> str:
    try:
        return simplejson.dumps(simplejson.loads(text, use_decimal=True), sort_keys=True)
    except (ValueError, RecursionError):
        # The server says what is wrong with it.
        return text
