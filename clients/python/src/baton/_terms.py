"""Writes a send's policy, budget, retries and review from plain arguments."""

from typing import Any, Literal, TypedDict

from baton import v1

from ._amounts import count, money
from ._periods import Period, duration
from ._routes import Names, OneRoute, names, route
from ._writing import encode


class PolicyOptions(TypedDict, total=False):
    tools: Names
    forbidden_tools: Names
    needs_approval: Names
    scopes: Names
    classification: Literal["public", "internal", "confidential", "restricted"]


class Terms(PolicyOptions, total=False):
    max_cost: int
    max_tokens: int
    max_tool_calls: int
    max_retries: int
    attempts: int
    backoff: Period
    max_backoff: Period
    attempt_timeout: Period
    at_most_once: bool
    fallback_result: Any
    reviewer: OneRoute
    criteria: Names
    min_confidence: float


def write_terms(envelope: v1.Envelope, options: Terms) -> None:
    write_policy(envelope.policy, options)
    _write_budget(envelope.budget, options)
    _write_retries(envelope.delivery, options)
    _write_review(envelope.return_contract, options)


def refuse_unknown(options: Any, known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def member(enum: Any, prefix: str, name: str, word: str) -> Any:
    """The value of one of the contract's enums that a lower-case word stands for."""
    choices = {key.removeprefix(prefix).lower(): value for key, value in enum.items() if value}
    if word not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, and is {word!r}")
    return choices[word]


def write_policy(policy: v1.Policy, options: PolicyOptions) -> None:
    if "tools" in options:
        policy.allowed_tools.CopyFrom(v1.StringList(values=names(options["tools"])))
    if "scopes" in options:
        policy.scopes.CopyFrom(v1.StringList(values=names(options["scopes"])))
    if "forbidden_tools" in options:
        policy.disallowed_actions.extend(names(options["forbidden_tools"]))
    if "needs_approval" in options:
        policy.approval_required.extend(names(options["needs_approval"]))
    if "classification" in options:
        word = options["classification"]
        policy.classification = member(v1.Classification, "CLASSIFICATION_", "classification", word)


def _write_budget(budget: v1.Budget, options: Terms) -> None:
    if "max_cost" in options:
        budget.max_cost = money("max_cost", options["max_cost"])
    if "max_tokens" in options:
        budget.max_tokens = count("max_tokens", options["max_tokens"])
    if "max_tool_calls" in options:
        budget.max_tool_calls = count("max_tool_calls", options["max_tool_calls"], "calls")
    if "max_retries" in options:
        budget.max_retries = count("max_retries", options["max_retries"], "retries")


def _write_retries(plan: v1.DeliveryPlan, options: Terms) -> None:
    if "attempts" in options:
        plan.retry.max_attempts = count("attempts", options["attempts"], "attempts")
    if "backoff" in options:
        plan.retry.initial_backoff.FromTimedelta(duration("backoff", options["backoff"]))
    if "max_backoff" in options:
        plan.retry.max_backoff.FromTimedelta(duration("max_backoff", options["max_backoff"]))
    if "attempt_timeout" in options:
        plan.attempt_timeout.FromTimedelta(duration("attempt_timeout", options["attempt_timeout"]))
    if options.get("at_most_once"):
        plan.retry.at_most_once = True
    if "fallback_result" in options:
        plan.fallback_result.output_json = encode(options["fallback_result"])


def _write_review(contract: v1.ReturnContract, options: Terms) -> None:
    if "reviewer" in options:
        contract.reviewer.CopyFrom(route(options["reviewer"]))
    if "criteria" in options:
        contract.acceptance_criteria.extend(names(options["criteria"]))
    if "min_confidence" in options:
        contract.min_confidence = options["min_confidence"]
