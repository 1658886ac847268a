//! The rows of the state table.

use ErrorReason as Why;
use EventReason::*;
use HandoffState as State;

use crate::support::*;

#[tokio::test]
async fn a_task_makes_the_round_trip_with_its_json_exact() {
    let w = World::new().await;
    let payload = r#"{"z": 9007199254740993, "a": 1.10}"#;
    let id = w
        .send(json!({ "payloadJson": payload, "returnContract": { "outputSchemaJson": SCHEMA } }))
        .await;
    let held = w.analyst.receive(json!({})).await.unwrap();
    assert_eq!(
        (held.handoff.state(), held.handoff.sender.as_str()),
        (State::Offered, "supervisor")
    );
    assert_eq!(held.delivery.envelope.as_ref().unwrap().payload_json, payload);
    refused(held.submit("{}").await, Why::WrongState, "accept the offer first");

    held.acknowledge(json!({ "accept": { "estimatedCompletionTime": "2099-01-01T00:00:00Z" } }))
        .await
        .unwrap();
    held.report(json!({ "note": "halfway", "fraction": 0.5, "usage": { "inputTokens": 7 } }))
        .await
        .unwrap();
    held.report(json!({})).await.unwrap();
    assert_eq!(w.status(&id).await.fraction, Some(0.5));
    let result = r#"{"z":1.10,"n":123456789012345678901234567890}"#;
    assert_eq!(
        held.give(json!({ "outputJson": result, "usage": { "inputTokens": 9 } })).await,
        State::Completed
    );

    let done = w.ready(&id).await;
    assert_eq!(
        (output(&done), done.is_final, done.disposition()),
        (result, true, Disposition::Completed)
    );
    assert_eq!(done.spend.unwrap().usage.unwrap().input_tokens, 9);
    assert_eq!(done.lineage[0].agent, "analyst");
    assert_eq!(
        reasons(&w.supervisor.history(&id).await),
        [Sent, Offered, Accepted, Progress, ResultAccepted]
    );
}

#[tokio::test]
async fn an_attempt_gets_two_repairs_at_most() {
    let w = World::new().await;
    let held = w.begin(with_schema()).await;
    for (text, kind, state) in [
        (r#"{"n": "7"}"#, RefusalKind::Schema, State::Working),
        (r#"{"n": 7"#, RefusalKind::Truncated, State::Working),
        (r#"{"n": 7, "n": 8}"#, RefusalKind::Ambiguous, State::Queued),
    ] {
        let response = held.submit(text).await.unwrap();
        assert_eq!((response.refusal.as_ref().unwrap().kind(), response.state()), (kind, state));
    }
    let again = w.analyst.take().await;
    assert_eq!((again.handoff.attempt, again.handoff.failures[0].reason()), (2, RepairsExhausted));
    let refusal = again.submit(r#"{"n": 1.5}"#).await.unwrap().refusal.unwrap();
    assert_eq!(refusal.violations[0].pointer, "/n");
    assert!(refusal.repair_text.contains("at /n"));
    assert_eq!(again.submit(r#"{"n": 2}"#).await.unwrap().state(), State::Completed);
}

/// An attempt that lost its lease after a checkpoint, and the next attempt.
async fn after_a_lost_lease(w: &World) -> (Held, Held) {
    let first = w.begin(json!({})).await;
    first.report(json!({ "checkpointJson": r#"{"row": 40}"# })).await.unwrap();
    w.pass(61, &first.id, LeaseLost).await;
    let second = w.analyst.take().await;
    (first, second)
}

#[tokio::test]
async fn the_attempt_after_a_lost_lease_has_its_checkpoint() {
    let w = World::new().await;
    let (_, second) = after_a_lost_lease(&w).await;
    assert_eq!(
        (second.handoff.attempt, second.handoff.checkpoint_json.as_str()),
        (2, r#"{"row": 40}"#)
    );
}

#[tokio::test]
async fn a_lost_lease_is_fenced() {
    let w = World::new().await;
    let (first, second) = after_a_lost_lease(&w).await;
    refused(first.submit("stale").await, Why::LeaseLost, "lease_token");
    refused(first.report(json!({})).await, Why::LeaseLost, "working");
    second.submit("fresh").await.unwrap();
    assert_eq!(output(&w.ready(&first.id).await), "fresh");
}

#[tokio::test]
async fn heartbeats_keep_a_lease_but_not_past_the_attempt_timeout() {
    let w = World::new().await;
    let held = w.begin(json!({ "delivery": { "attemptTimeout": "170s" } })).await;
    for _ in 0..4 {
        w.clock.advance(seconds(30));
        held.report(json!({})).await.unwrap();
    }
    held.report(json!({ "leasePeriod": "600s" })).await.unwrap();
    assert_eq!(w.pass(50, &held.id, AttemptTimedOut).await.sequence, 3);
}

#[tokio::test]
async fn after_its_attempts_a_handoff_is_a_dead_letter_that_can_be_redriven_once() {
    let w = World::new().await;
    let id = w.send(json!({ "task": { "id": "t" }, "state": { "currentStep": "2" } })).await;
    for attempt in 1..=3 {
        let held = w.analyst.take().await;
        assert_eq!(held.handoff.failures.len(), attempt - 1);
        held.report(json!({ "checkpointJson": attempt.to_string() })).await.unwrap();
        held.fail("no luck").await;
    }
    let failed = w.ready(&id).await;
    assert_eq!(
        (failed.state(), failed.disposition(), failed.checkpoint_json.as_str()),
        (State::Failed, Disposition::Escalated, "3")
    );
    assert_eq!(
        failed.rollback,
        Some(msg! { "originalState": { "currentStep": "2" }, "workBegan": true })
    );
    assert_eq!(w.supervisor.list(json!({ "deadLetters": true })).await, [id.as_str()]);

    let new =
        w.supervisor.redrive_handoff(msg! { "handoffId": id }).await.unwrap().handoff.unwrap();
    refused(w.supervisor.redrive_handoff(msg! { "handoffId": id }).await, Why::WrongState, &new.id);
    let held = w.analyst.take().await.handoff;
    assert_eq!(
        (held.id, held.redrive_of, held.checkpoint_json, held.task_revision),
        (new.id, id, "3".into(), 2)
    );
    assert!(w.supervisor.list(json!({ "deadLetters": true })).await.is_empty());
}

#[tokio::test]
async fn a_failure_that_is_not_to_be_retried_ends_it() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    let failure = json!({ "status": "RESULT_STATUS_FAILED", "failure": { "retryable": false } });
    assert_eq!(held.give(failure).await, State::Failed);
    assert_eq!(reasons(&w.admin.history(&held.id).await), [Sent, Accepted, WorkFailed]);
}

#[tokio::test]
async fn an_administrator_alone_dismisses_a_dead_letter() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    held.give_up().await;
    refused(
        w.supervisor.dismiss_handoff(msg! { "handoffId": held.id }).await,
        Why::PermissionDenied,
        "administrator",
    );
    w.admin.dismiss_handoff(msg! { "handoffId": held.id }).await.unwrap();
    assert!(!w.status(&held.id).await.dead_letter);
    assert_eq!(reasons(&w.admin.history(&held.id).await), [Sent, Accepted, WorkFailed]);
}

#[tokio::test]
async fn at_most_once_work_is_not_delivered_again() {
    let w = World::new().await;
    let held = w.begin(json!({ "delivery": { "retry": { "atMostOnce": true } } })).await;
    assert_eq!(w.pass(61, &held.id, LeaseLost).await.state(), State::Failed);
}

#[tokio::test]
async fn a_deadline_stops_the_holder() {
    let w = World::new().await;
    let held = w.begin(json!({ "task": { "timeout": "30s" } })).await;
    w.pass(31, &held.id, DeadlinePassed).await;
    let reply = held.report(json!({ "note": "late" })).await.unwrap();
    assert_eq!((reply.stop, reply.stop_reason()), (true, DeadlinePassed));
}

#[tokio::test]
async fn an_accept_by_time_ends_a_handoff_that_nobody_took() {
    let w = World::new().await;
    let by = (jiff::Timestamp::now() + seconds(3600)).to_string();
    let id = w.send(json!({ "task": { "acceptBy": by } })).await;
    w.pass(3600, &id, NotAcceptedInTime).await;
    assert!(!w.status(&id).await.rollback.unwrap().work_began);
}

#[tokio::test]
async fn a_handoff_with_no_deadline_ends_after_a_day() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    w.pass(24 * 3600, &id, DeadlinePassed).await;
}

#[tokio::test]
async fn a_question_suspends_the_attempt_until_it_is_answered() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    let question = json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "Which day?", "outputText": "so far" });
    assert_eq!(held.give(question).await, State::NeedsInput);
    refused(held.submit("late").await, Why::LeaseLost, "needs_input");
    let answer = |number: u32| {
        w.supervisor.provide_input(msg! { "handoffId": held.id, "questionNumber": number, "parts": [{ "text": "Tuesday" }] })
    };
    refused(answer(2).await, Why::WrongState, "number 1");
    answer(w.ready(&held.id).await.open_question).await.unwrap();

    let again = w.analyst.take().await;
    let said: Vec<_> = again.handoff.dialogue.iter().map(|turn| turn.parts[0].clone()).collect();
    assert_eq!(
        (again.handoff.attempt, said),
        (1, vec![Part::text("Which day?"), Part::text("Tuesday")])
    );
    assert!(again.delivery.draft.is_some());
}

#[tokio::test]
async fn a_result_under_the_minimum_confidence_is_a_draft_that_the_sender_may_take() {
    let w = World::new().await;
    let held = w
        .begin(json!({ "returnContract": { "outputSchemaJson": SCHEMA, "minConfidence": 0.7 } }))
        .await;
    assert_eq!(
        held.submit(r#"{"n":1}"#).await.unwrap().refusal.unwrap().violations[0].pointer,
        "/confidence"
    );
    let draft = r#"{"n":1,"confidence":0.69999999999999999999}"#;
    assert_eq!(held.submit(draft).await.unwrap().state(), State::NeedsInput);
    w.supervisor
        .provide_input(msg! { "handoffId": held.id, "questionNumber": 1, "acceptDraft": true })
        .await
        .unwrap();
    let done = w.ready(&held.id).await;
    assert_eq!((done.state(), output(&done)), (State::Completed, draft));
}

#[tokio::test]
async fn a_draft_that_does_not_fit_cannot_be_taken() {
    let w = World::new().await;
    let held = w.begin(with_schema()).await;
    held.give(
        json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "?", "outputJson": "{}" }),
    )
    .await;
    let take = w
        .supervisor
        .provide_input(msg! { "handoffId": held.id, "questionNumber": 1, "acceptDraft": true });
    refused(take.await, Why::WrongState, "no draft that fits");
}

#[tokio::test]
async fn a_release_spends_no_attempt() {
    let w = World::new().await;
    let held = w.begin(json!({ "delivery": { "retry": { "maxAttempts": 1 } } })).await;
    held.lease.release_handoff(msg! { "checkpointJson": "[1]" }).await.unwrap();
    let again = w.analyst.take().await;
    assert_eq!((again.handoff.attempt, again.handoff.checkpoint_json.as_str()), (1, "[1]"));
}

#[tokio::test]
async fn a_partial_result_keeps_its_checkpoint() {
    let w = World::new().await;
    let held = w.begin(json!({ "delivery": { "retry": { "maxAttempts": 1 } } })).await;
    held.lease.release_handoff(msg! { "checkpointJson": "[1]" }).await.unwrap();
    let again = w.analyst.take().await;
    again
        .lease
        .submit_result(
            msg! { "result": { "status": "RESULT_STATUS_PARTIAL" }, "checkpointJson": "[2]" },
        )
        .await
        .unwrap();
    let ended = w.ready(&held.id).await;
    assert_eq!((ended.state(), ended.checkpoint_json.as_str()), (State::Partial, "[2]"));
}

#[tokio::test]
async fn offers_that_are_not_accepted_cost_no_attempt_up_to_a_final_rejection() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let offer = || async { w.analyst.receive(json!({ "wait": "60s" })).await.unwrap() };
    offer().await;
    w.pass(11, &id, OfferExpired).await;
    w.clock.advance(seconds(31));
    offer()
        .await
        .acknowledge(json!({ "reject": { "reason": "REJECTION_REASON_BUSY" } }))
        .await
        .unwrap();
    w.clock.advance(seconds(31));
    let rejection =
        json!({ "reject": { "reason": "REJECTION_REASON_OUT_OF_SCOPE", "message": "not logs" } });
    offer().await.acknowledge(rejection).await.unwrap();
    let failed = w.ready(&id).await;
    assert_eq!(
        (failed.state(), failed.attempt, failed.failures[0].code.as_str()),
        (State::Failed, 0, "out_of_scope")
    );
}

#[tokio::test]
async fn a_cancel_stops_the_holder() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    w.supervisor.cancel(&held.id).await.unwrap();
    w.supervisor.cancel(&held.id).await.unwrap();
    assert!(held.report(json!({})).await.unwrap().stop);
    refused(held.submit("late").await, Why::LeaseLost, "canceled");
}

#[tokio::test]
async fn a_cancel_cannot_undo_an_end() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    held.submit("done").await.unwrap();
    refused(w.supervisor.cancel(&held.id).await, Why::WrongState, "completed");
}

async fn send_at(w: &World, revision: u32) -> Result<Handoff, baton::Error> {
    w.supervisor.send(json!({ "task": { "id": "t", "expectedRevision": revision } })).await
}

#[tokio::test]
async fn one_live_handoff_holds_a_task() {
    let w = World::new().await;
    let (a, b) = tokio::join!(send_at(&w, 0), send_at(&w, 0));
    let (first, second) = match (a, b) {
        (Ok(first), second) | (second, Ok(first)) => (first, second),
        both => panic!("{both:?}"),
    };
    assert_eq!(
        refused(second, Why::HandoffStateConflict, "is held").metadata()["handoff_id"],
        first.id
    );
}

#[tokio::test]
async fn a_tasks_revision_catches_a_stale_sender() {
    let w = World::new().await;
    let first = send_at(&w, 0).await.unwrap();
    w.supervisor.cancel(&first.id).await.unwrap();
    refused(send_at(&w, 0).await, Why::HandoffStateConflict, "revision 1");
    assert_eq!(send_at(&w, 1).await.unwrap().task_revision, 2);
}

#[tokio::test]
async fn a_late_sweep_does_not_overwrite_a_result() {
    let w = World::new().await;
    let mut held = Vec::new();
    for _ in 0..20 {
        held.push(w.begin(json!({ "delivery": { "retry": { "maxAttempts": 1 } } })).await);
    }
    let racing = held.iter().enumerate().map(|(index, held)| {
        if index == 10 {
            w.clock.advance(seconds(61));
        }
        held.submit("done")
    });
    for (held, outcome) in held.iter().zip(futures_util::future::join_all(racing).await) {
        let expected = if outcome.is_ok() { ResultAccepted } else { LeaseLost };
        assert_eq!(reasons(&w.admin.history(&held.id).await), [Sent, Accepted, expected]);
        assert_eq!(w.status(&held.id).await.last_sequence, 3);
    }
}

#[tokio::test]
async fn a_lease_runs_out_in_time_after_the_clock_is_corrected() {
    let w = World::new().await;
    let first = w.begin(json!({})).await;
    w.pass(3600, &first.id, EventReason::LeaseLost).await;
    let held = w
        .analyst
        .receive(json!({ "wait": "10s", "accept": true, "leasePeriod": "1s" }))
        .await
        .unwrap();
    w.clock.step_back(seconds(3600));
    w.admin.event_after(&held.id, held.handoff.last_sequence, EventReason::LeaseLost).await;
}
