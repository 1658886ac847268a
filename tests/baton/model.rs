//! `baton work --model`, against an endpoint that the test scripts.

use std::{convert::Infallible, sync::Mutex};

use EventReason::*;
use axum::{body::Body, response::IntoResponse};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::support::*;

const KEY: &str = "sk-a-secret-key";
const ONE: &str = r#"{"n":1}"#;

fn worker(w: &World, url: &str, flags: &[&str]) -> tokio::process::Command {
    let start = ["work", "--as", "analyst", "--model", "tiny", "--model-url", url];
    let mut command = w.cli().command(&[&start, flags].concat());
    command.env("BATON_MODEL_KEY", KEY);
    command
}

/// Sends a handoff, and has the model work on it once.
async fn work_on(w: &World, fields: Value, endpoint: &ChatServer, flags: &[&str]) -> Handoff {
    let id = w.send(and(fields, json!({ "delivery": { "retry": { "maxAttempts": 1 } } }))).await;
    finish(&mut worker(w, &endpoint.url, &[&["--once"], flags].concat()), b"").await;
    w.ready(&id).await
}

fn tokens(handoff: &Handoff) -> (u64, u64) {
    let usage = handoff.spend.unwrap().usage.unwrap();
    (usage.input_tokens, usage.output_tokens)
}

/// An endpoint whose one reply the test writes piece by piece.
async fn held_open() -> (ChatServer, mpsc::UnboundedSender<Result<String, Infallible>>) {
    let (sender, pieces) = mpsc::unbounded_channel();
    let pieces = Mutex::new(Some(UnboundedReceiverStream::new(pieces)));
    let answer =
        move |_, _: &Value| event_stream(Body::from_stream(pieces.lock().unwrap().take().unwrap()));
    (ChatServer::start(answer).await, sender)
}

#[tokio::test]
async fn the_request_is_the_task_under_the_workers_settings() {
    let (w, endpoint) = (World::new().await, ChatServer::start(|_, _| reply(ONE)).await);
    let key_file = w.file("key", "\u{feff}from-a-file\r\n");
    let flags = [
        "--system-prompt",
        "Be exact",
        "--model-option",
        "temperature=0.2",
        "--model-option",
        "user=ana",
        "--model-key-file",
        &key_file,
    ];
    assert_eq!(output(&work_on(&w, with_schema(), &endpoint, &flags).await), ONE);
    let mut request = endpoint.requests().remove(0);
    let prompt = request["messages"][1]["content"].take();
    assert!(prompt.as_str().unwrap().contains("Count the errors"));
    let schema: Value = serde_json::from_str(SCHEMA).unwrap();
    let expected = json!({
        "authorization": "Bearer from-a-file", "model": "tiny", "temperature": 0.2, "user": "ana",
        "stream": true, "stream_options": { "include_usage": true },
        "messages": [{ "role": "system", "content": "Be exact" }, { "role": "user", "content": null }],
        "response_format": { "type": "json_schema", "json_schema": { "name": "result", "strict": true, "schema": schema } },
    });
    assert_eq!(request, expected);
}

#[tokio::test]
async fn a_schema_that_the_endpoint_refuses_goes_in_the_prompt_alone() {
    let w = World::new().await;
    let refusals = [
        || api_error(400, "Invalid schema for response_format"),
        || api_error(500, "invalid JSON schema in format"),
        || event_stream(frames(&[json!({ "error": { "code": 400, "message": "Grammar error" } })])),
    ];
    for refusal in refusals {
        let answer = move |_, request: &Value| {
            if request["response_format"].is_null() { reply(ONE) } else { refusal() }
        };
        let endpoint = ChatServer::start(answer).await;
        assert_eq!(output(&work_on(&w, with_schema(), &endpoint, &[]).await), ONE);
        let prompt = endpoint.requests()[1]["messages"][0]["content"].clone();
        assert!(prompt.as_str().unwrap().contains(r#""n" (integer)"#), "{prompt}");
    }
}

#[tokio::test]
async fn an_unconstrained_model_can_ask() {
    let (w, endpoint) =
        (World::new().await, ChatServer::start(|_, _| reply("NEEDS_INPUT: Which day?")).await);
    let asked = work_on(&w, with_schema(), &endpoint, &["--no-constraint"]).await;
    assert_eq!(asked.result.unwrap().question, "Which day?");
    assert!(endpoint.requests()[0]["response_format"].is_null());
}

/// A handoff whose first reply does not fit, once it has ended, and the endpoint that replied.
async fn repaired() -> (Handoff, ChatServer) {
    let answer = |earlier, _: &Value| reply([r#"{"n": "one"}"#, ONE][earlier]);
    let (w, endpoint) = (World::new().await, ChatServer::start(answer).await);
    let done = work_on(&w, with_schema(), &endpoint, &[]).await;
    (done, endpoint)
}

#[tokio::test]
async fn the_tokens_of_a_repair_count() {
    let (done, _) = repaired().await;
    assert_eq!((output(&done), tokens(&done)), (ONE, (20, 4)));
    assert_eq!(done.result.unwrap().usage.unwrap().input_tokens, 20);
}

#[tokio::test]
async fn a_repair_continues_the_conversation() {
    let (_, endpoint) = repaired().await;
    let [first, second] = [0, 1].map(|index| endpoint.requests()[index]["messages"].clone());
    assert_eq!(
        (&second[0], &second[1]),
        (&first[0], &json!({ "role": "assistant", "content": r#"{"n": "one"}"# }))
    );
    assert!(second[2]["content"].as_str().unwrap().contains("at /n"));
}

#[tokio::test]
async fn text_reaches_watchers_while_it_is_written() {
    let (w, (endpoint, stream)) = (World::new().await, held_open().await);
    let id = w.send(json!({})).await;
    let _worker = Running::start(&mut worker(&w, &endpoint.url, &[]));
    let write = |chunks: &[Value]| stream.send(Ok(frames(chunks))).unwrap();
    write(&[delta(json!({ "reasoning_content": "Hm" })), delta(json!({ "content": "Two " }))]);
    w.admin.event_after(&id, 0, Progress).await;
    write(&[delta(json!({ "content": "errors" })), finished("stop")]);
    drop(stream);
    let contents = w.admin.history(&id).await.into_iter().filter_map(|event| event.content);
    let pieces: Vec<_> =
        contents.filter(|it| !it.text.is_empty()).map(|it| (it.text, it.starts_text)).collect();
    assert_eq!(pieces, [("Two ".into(), true), ("errors".into(), false)]);
    assert_eq!(output(&w.ready(&id).await), "Two errors");
}

#[tokio::test]
async fn a_cancel_closes_the_request() {
    let (w, (endpoint, stream)) = (World::new().await, held_open().await);
    let id = w.send(json!({})).await;
    let mut worker = Running::start(&mut worker(&w, &endpoint.url, &[]));
    stream.send(Ok(frames(&[delta(json!({ "content": "So" }))]))).unwrap();
    w.admin.event_after(&id, 0, Progress).await;
    w.supervisor.cancel(&id).await.unwrap();
    soon(stream.closed()).await;
    assert_eq!(worker.end(nix::sys::signal::SIGTERM).await, Some(0));
}

#[tokio::test]
async fn only_a_whole_answer_is_a_result() {
    fn said() -> Value {
        delta(json!({ "content": ONE }))
    }
    let w = World::with(&["--breaker-failures", "0"]).await;
    let replies: [(fn() -> _, &str); 11] = [
        (|| streamed(&[delta(json!({ "reasoning_content": ONE })), finished("stop")]), "no_answer"),
        (
            || streamed(&[delta(json!({ "reasoning": ONE, "content": "" })), finished("stop")]),
            "no_answer",
        ),
        (|| reply("<think>It may be 1"), "no_answer"),
        (|| reply("thought\nThree? No.\nTwo"), "no_answer"),
        (
            || streamed(&[said(), delta(json!({ "refusal": "No" })), finished("stop")]),
            "model_refused",
        ),
        (|| streamed(&[said(), finished("length")]), "truncated"),
        (|| streamed(&[said(), finished("content_filter")]), "content_filter"),
        (|| streamed(&[said(), finished("abort")]), "model_error"),
        (|| streamed(&[said(), json!({ "error": { "message": "out of memory" } })]), "model_error"),
        (|| event_stream(frames(&[said()])), "model_error"),
        (|| api_error(400, "This model's maximum context length is 8 tokens"), "context_too_long"),
    ];
    for (answer, code) in replies {
        let failed =
            work_on(&w, json!({}), &ChatServer::start(move |_, _| answer()).await, &[]).await;
        assert_eq!(
            (failed.state(), failed.failures[0].code.as_str()),
            (HandoffState::Failed, code)
        );
    }
}

#[tokio::test]
async fn the_tokens_of_a_failed_reply_count() {
    let (w, endpoint) =
        (World::new().await, ChatServer::start(|_, _| streamed(&[finished("length")])).await);
    assert_eq!(tokens(&work_on(&w, json!({}), &endpoint, &[]).await), (10, 2));
}

#[tokio::test]
async fn reasoning_in_the_text_is_left_out_of_a_text_result() {
    let w = World::new().await;
    for text in [
        "<think>Three?</think>\n\nTwo",
        "Three?\n</think>\nTwo",
        "analysisThree?assistantfinalTwo",
        "\x1b[32mTwo\x1b[0m<|im_end|>",
    ] {
        let endpoint = ChatServer::start(move |_, _| reply(text)).await;
        assert_eq!(output(&work_on(&w, json!({}), &endpoint, &[]).await), "Two");
    }
}

#[tokio::test]
async fn an_endpoint_that_does_not_stream_works_too() {
    let whole = json!({ "choices": [{ "message": { "content": ONE }, "finish_reason": "stop" }] });
    let (w, endpoint) = (
        World::new().await,
        ChatServer::start(move |_, _| whole.to_string().into_response()).await,
    );
    assert_eq!(output(&work_on(&w, with_schema(), &endpoint, &[]).await), ONE);
}

#[tokio::test]
async fn a_wrong_setting_stops_the_worker_without_failing_the_work() {
    let w = World::new().await;
    let id = w
        .send(and(with_schema(), json!({ "delivery": { "retry": { "atMostOnce": true } } })))
        .await;
    let answers: [(fn() -> _, &str); 7] = [
        (
            || api_error(401, &format!("Incorrect key {KEY}")),
            "401: Incorrect key [key] (check BATON_MODEL_KEY",
        ),
        (
            || api_error(404, "The model `tiny` does not exist"),
            "does not exist (check --model-url and --model)",
        ),
        (|| api_error(400, "model 'tiny' not found"), "model 'tiny' not found"),
        (|| api_error(429, "insufficient_quota"), "insufficient_quota"),
        (|| api_error(200, "Unexpected endpoint"), "Unexpected endpoint"),
        (|| api_error(400, "max_tokens is past the context length"), "max_tokens"),
        (|| "<html>Welcome</html>".into_response(), "no chat completion"),
    ];
    for (answer, cause) in answers {
        let endpoint = ChatServer::start(move |_, _| answer()).await;
        let ran = finish(&mut worker(&w, &endpoint.url, &[]), b"").await;
        assert!(ran.code == Some(1) && ran.err.lines().last().unwrap().contains(cause), "{ran:?}");
        assert!(!ran.err.contains(KEY));
    }
    let taken = w.analyst.take().await.handoff;
    assert_eq!((taken.id, taken.attempt, taken.failures), (id, 1, vec![]));
}

#[tokio::test]
async fn a_url_that_nothing_answers_at_stops_the_worker_at_its_start() {
    let w = World::new().await;
    let unused = format!("http://{}/v1", own_address());
    finish(&mut worker(&w, &unused, &[]), b"").await.fails_with("cannot be reached");
    finish(&mut worker(&w, "localhost:8080", &[]), b"")
        .await
        .fails_with("--model-url: must be a URL");
}

#[tokio::test]
async fn a_task_that_the_endpoint_turns_down_fails_alone() {
    let answer = |_, request: &Value| match request.to_string().contains("Count the errors") {
        true => api_error(403, "Flagged"),
        false => reply("Done"),
    };
    let (w, endpoint) = (World::new().await, ChatServer::start(answer).await);
    let _worker = Running::start(&mut worker(&w, &endpoint.url, &[]));
    let failed = w.ready(&w.send(json!({})).await).await;
    assert_eq!(failed.failures[0].message, "the endpoint answered 403: Flagged");
    assert_eq!(
        output(&w.ready(&w.send(json!({ "task": { "goal": "Greet" } })).await).await),
        "Done"
    );
}

#[tokio::test]
async fn a_busy_endpoint_has_the_work_given_back_for_as_long_as_it_asks() {
    let answer = |earlier, _: &Value| match earlier {
        0 => ([("retry-after", "0.3")], api_error(429, "Slow down")).into_response(),
        1 => ([("retry-after-ms", "200")], api_error(503, "Loading model")).into_response(),
        _ => reply(ONE),
    };
    let (w, endpoint) = (World::new().await, ChatServer::start(answer).await);
    let _worker = Running::start(&mut worker(&w, &endpoint.url, &[]));
    let done = w.ready(&w.send(with_schema()).await).await;
    assert_eq!((output(&done), done.attempt), (ONE, 1));
    let history = w.admin.history(&done.id).await.into_iter();
    let pauses: Vec<_> =
        history.filter_map(|event| Some(event.content?.retry_after?.nanos / 1_000_000)).collect();
    assert_eq!(pauses, [300, 200]);
}

#[tokio::test]
async fn a_repair_waits_for_a_busy_endpoint_without_paying_twice() {
    let answer = |earlier, _: &Value| match earlier {
        0 => reply("{}"),
        1 => ([("retry-after-ms", "200")], api_error(429, "Slow down")).into_response(),
        _ => reply(ONE),
    };
    let (w, endpoint) = (World::new().await, ChatServer::start(answer).await);
    let done =
        work_on(&w, with_schema(), &endpoint, &["--input-price", "2", "--output-price", "10"])
            .await;
    let (read, written) = tokens(&done);
    assert!(read > 0 && endpoint.requests().len() == 3);
    assert_eq!(run_cost(&done), 2 * read + 10 * written);
    assert!(!done.run_usage.unwrap().models[0].model.contains("127.0.0.1"));
}

#[tokio::test]
async fn a_silent_endpoint_fails_the_attempt() {
    let (w, (endpoint, _stream)) = (World::new().await, held_open().await);
    let failed = work_on(&w, json!({}), &endpoint, &["--model-timeout", "200ms"]).await;
    assert!(failed.failures[0].message.contains("--model-timeout"), "{failed:?}");
}
