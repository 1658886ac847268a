//! Bad input gets a status that names the field and the cause, and changes nothing.

use ErrorReason::*;
use prost::Message;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::support::{handoff_service_client::HandoffServiceClient, *};

#[tokio::test]
async fn a_malformed_envelope_is_refused_by_path() {
    let w = World::new().await;
    let schema = |text: &str| json!({ "returnContract": { "outputSchemaJson": text } });
    const SCHEMA_PATH: &str = "return_contract.output_schema_json";
    for (fields, reason, path, text) in [
        (json!({ "task": { "goal": " " } }), InvalidRequest, "task.goal", "is required"),
        (
            json!({ "route": { "agent": "analist" } }),
            UnknownAgent,
            "route.agent",
            "did you mean analyst?",
        ),
        (
            json!({ "route": { "agent": "Analyst" } }),
            UnknownAgent,
            "route.agent",
            "did you mean analyst?",
        ),
        (json!({ "payloadJson": "{\n  oops" }), InvalidRequest, "payload_json", "line 2, column 3"),
        (
            json!({ "payloadJson": "[".repeat(101) }),
            LimitExceeded,
            "payload_json",
            "max_json_depth of 100",
        ),
        (
            json!({ "task": { "deadline": "2001-01-01T00:00:00Z" } }),
            InvalidRequest,
            "task.deadline",
            "has passed",
        ),
        (
            json!({ "task": { "timeout": "315576000000s" } }),
            InvalidRequest,
            "task.timeout",
            "100 years",
        ),
        (json!({ "task": { "id": "a\u{0}b" } }), InvalidRequest, "task.id", "control character"),
        (
            json!({ "metadata": { "protocolVersion": "2.0" } }),
            UnsupportedVersion,
            "metadata.protocol_version",
            "1.x",
        ),
        (
            json!({ "returnContract": { "minConfidence": "NaN" } }),
            InvalidRequest,
            "return_contract.min_confidence",
            "0 to 1",
        ),
        (
            json!({ "delivery": { "retry": { "maxAttempts": 0 } } }),
            InvalidRequest,
            "delivery.retry.max_attempts",
            "1 to 100",
        ),
        (
            json!({ "state": { "artifacts": [{ "parts": [{}] }] } }),
            InvalidRequest,
            "state.artifacts[0].parts[0]",
            "no content",
        ),
        (schema(r#"{"type": "strng"}"#), InvalidSchema, SCHEMA_PATH, "/type"),
        (schema(r#"{"pattern": "("}"#), InvalidSchema, SCHEMA_PATH, "pattern"),
        (
            schema(&format!(r#"{{"title": "{}"}}"#, "x".repeat(1 << 18))),
            LimitExceeded,
            SCHEMA_PATH,
            "max_schema_bytes",
        ),
    ] {
        let error = refused(w.supervisor.send(fields).await, reason, text);
        assert_eq!(error.fields().next().unwrap().0, format!("envelope.{path}"));
    }
    assert!(w.admin.list(json!({})).await.is_empty());
}

#[tokio::test]
async fn what_is_past_a_limit_is_refused_for_good_with_the_limits_name() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    let text = |bytes: usize| format!("\"{}\"", "x".repeat(bytes));
    for (outcome, limit) in [
        (
            w.supervisor.send(json!({ "payloadJson": text(1 << 20) })).await.map(drop),
            "max_envelope_bytes",
        ),
        (
            w.supervisor.send(json!({ "payloadJson": text(5 << 20) })).await.map(drop),
            "max_message_bytes",
        ),
        (held.submit(&text(1 << 20)).await.map(drop), "max_result_bytes"),
        (
            held.report(json!({ "checkpointJson": text(1 << 19) })).await.map(drop),
            "max_checkpoint_bytes",
        ),
        (w.analyst.receive_handoff(msg! { "wait": "61s" }).await.map(drop), "max_wait"),
    ] {
        let error = refused(outcome, LimitExceeded, limit);
        assert_eq!((error.metadata()["limit"].as_str(), error.retry_after()), (limit, None));
    }
    assert_eq!(w.status(&held.id).await.last_sequence, 2);
}

#[tokio::test]
async fn a_full_history_does_not_keep_the_holder_from_finishing() {
    let w = World::with(&["--max-events", "3"]).await;
    let held = w.begin(json!({})).await;
    held.report(json!({ "note": "third" })).await.unwrap();
    refused(held.report(json!({ "note": "fourth" })).await, LimitExceeded, "max_events");
    held.report(json!({})).await.unwrap();
    assert_eq!(held.submit("done").await.unwrap().state(), HandoffState::Completed);
}

#[tokio::test]
async fn a_question_past_the_limit_is_refused_without_ending_the_lease() {
    let w = World::with(&["--max-questions", "0"]).await;
    let held = w.begin(json!({})).await;
    let ask = held.lease.submit_result(
        msg! { "result": { "status": "RESULT_STATUS_NEEDS_INPUT", "question": "?" } },
    );
    refused(ask.await, LimitExceeded, "max_questions");
    assert_eq!(held.submit("done").await.unwrap().state(), HandoffState::Completed);
}

#[tokio::test]
async fn an_answer_that_would_make_the_delivery_too_large_is_refused() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    for number in 1..=3 {
        w.analyst
            .take()
            .await
            .give(json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "More?" }))
            .await;
        let answer = msg! { "handoffId": id, "questionNumber": number, "parts": [{ "text": "x".repeat(1_000_000) }] };
        match w.supervisor.provide_input(answer).await {
            outcome if number < 3 => _ = outcome.unwrap(),
            outcome => _ = refused(outcome, LimitExceeded, "the next delivery would be too large"),
        }
    }
}

#[tokio::test]
async fn nul_in_free_text_is_kept() {
    let w = World::new().await;
    let held = w.begin(json!({ "task": { "goal": "a\u{0}b" } })).await;
    held.fail("c\u{0}d").await;
    let handoff = w.status(&held.id).await;
    assert_eq!(
        (handoff.title.as_str(), handoff.failures[0].message.as_str()),
        ("a\u{0}b", "c\u{0}d")
    );
}

#[tokio::test]
async fn a_bad_command_fails_alone() {
    let w = World::new().await;
    let held = w.begin(json!({ "task": { "goal": "a\u{0}b" } })).await;
    let missing = uuid::Uuid::now_v7().to_string();
    let (failed, bad, sent) = tokio::join!(
        held.fail("c\u{0}d"),
        w.supervisor.cancel(&missing),
        w.supervisor.send(json!({}))
    );
    refused(bad, NotFound, &missing);
    assert_eq!((failed, sent.is_ok()), (HandoffState::Queued, true));
}

/// Sends any message to `SendHandoff`.
async fn send_raw(w: &World, message: impl Message + 'static) -> Status {
    let mut grpc = tonic::client::Grpc::new(w.channel().await);
    grpc.ready().await.unwrap();
    let path = "/baton.v1.HandoffService/SendHandoff".parse().unwrap();
    grpc.unary::<_, (), _>(w.request(message), path, tonic_prost::ProstCodec::default())
        .await
        .unwrap_err()
}

#[tokio::test]
async fn an_unknown_field_or_enum_number_is_refused_by_path() {
    let w = World::new().await;
    let nest = |numbers: &[u32], mut bytes: Vec<u8>| {
        for number in numbers.iter().rev() {
            let mut outer = Vec::new();
            prost::encoding::bytes::encode(*number, &bytes, &mut outer);
            bytes = outer;
        }
        bytes
    };
    let valid =
        message::<Envelope>(envelope(json!({ "state": { "artifacts": [] } }))).encode_to_vec();
    let second_artifact = [nest(&[4], Vec::new()), nest(&[4, 99], Vec::new())].concat();
    for (addition, path) in [
        (nest(&[6, 99], b"guardrail".to_vec()), "envelope.policy.99"),
        (nest(&[6], vec![1 << 3, 77]), "envelope.policy.classification"),
        (nest(&[5], second_artifact), "envelope.state.artifacts[1].99"),
    ] {
        // A `Vec<u8>` is a message whose field 1 is those bytes, as the envelope is here.
        let status = send_raw(&w, [valid.clone(), addition].concat()).await;
        assert_eq!(
            (status.code(), status.get_details_error_info().unwrap().reason.as_str()),
            (Code::InvalidArgument, "UNKNOWN_FIELD")
        );
        assert_eq!(status.get_details_bad_request().unwrap().field_violations[0].field, path);
    }
    assert_eq!(send_raw(&w, vec![0xff_u8; 9]).await.code(), Code::InvalidArgument);
    assert!(w.admin.list(json!({})).await.is_empty());
}

#[tokio::test]
async fn a_status_has_typed_details() {
    let w = World::new().await;
    let status = HandoffServiceClient::new(w.channel().await)
        .get_status(GetStatusRequest::default())
        .await
        .unwrap_err();
    let info = status.get_details_error_info().unwrap();
    assert_eq!(
        (status.code(), info.reason.as_str(), info.domain.as_str()),
        (Code::Unauthenticated, "UNAUTHENTICATED", "baton")
    );
}

#[tokio::test]
async fn the_details_of_a_status_are_of_bounded_size() {
    let w = World::new().await;
    let labels: Value = (0..30).map(|index| (format!("{index}={}", "é".repeat(500)), "")).collect();
    let status = send_raw(
        &w,
        message::<SendHandoffRequest>(
            json!({ "envelope": envelope(json!({ "metadata": { "labels": labels } })) }),
        ),
    )
    .await;
    assert!(status.get_details_bad_request().unwrap().field_violations.len() > 1);
    assert!(status.details().len() <= 4096, "{}", status.details().len());
}
