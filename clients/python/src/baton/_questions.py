"""Finds the answer that an earlier run of a handler was given."""

from baton import v1

from ._errors import text_of
from ._keys import key_conflict


def answer_to(question: str, key: str, handoff: v1.Handoff, resumed_at: int) -> str | None:
    """`resumed_at` is the checkpoint before which a question with this key may be another one."""
    answers = {turn.question_number: turn for turn in handoff.dialogue if turn.is_answer}
    for turn in handoff.dialogue:
        is_it = not turn.is_answer and (turn.stage, turn.key) == (handoff.stage, key)
        if not is_it or turn.question_number not in answers:
            continue
        if text_of(turn) != question:
            raise key_conflict(f"the key {key!r} was used for a question in other words")
        if turn.checkpoint_count < resumed_at:
            raise key_conflict(
                "an equal question was answered before the checkpoint that this run resumed from, "
                "and may or may not be meant: give each such question a `key` of its own"
            )
        return text_of(answers[turn.question_number])
    return None
