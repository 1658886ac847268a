//! What the Rust SDK does beyond the conformance suite.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use baton::{Fault, Job, TaskError, Worker};
use futures_util::TryStreamExt;
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

fn serve<Work>(
    client: &Client,
    handler: impl Fn(Job) -> Work + Send + Sync + 'static,
) -> AbortOnDropHandle<Result<(), baton::Error>>
where
    Work: Future<Output = Result<String, TaskError>> + Send + 'static,
{
    let worker = Worker::new(client.clone(), move |_: Value, job| handler(job));
    AbortOnDropHandle::new(tokio::spawn(worker.run_until(std::future::pending())))
}

#[tokio::test]
async fn a_childs_question_goes_to_the_first_sender() {
    let w = World::new().await;
    let _clerk =
        serve(&w.admin.register("clerk").await, async |job| Ok(job.ask("Which day?", None)?));
    let _analyst =
        serve(&w.analyst, async |job| Ok(job.hand_off("clerk", &()).goal("Book").send().await?));
    let mut handoff =
        w.supervisor.hand_off("analyst", &()).goal("Plan").start::<String>().await.unwrap();
    let asked = soon(handoff.result()).await.unwrap_err();
    assert_eq!(asked.question().as_deref(), Some("Which day?"));
    handoff.answer("Monday").await.unwrap();
    assert_eq!(soon(handoff.result()).await.unwrap(), "Monday");
}

#[tokio::test]
async fn a_question_is_asked_even_if_the_handler_drops_its_error() {
    let w = World::new().await;
    let _analyst =
        serve(&w.analyst, async |job| Ok(job.ask("Which day?", None).unwrap_or("a guess".into())));
    let outcome = soon(w.supervisor.hand_off("analyst", &()).goal("Plan").send::<String>()).await;
    assert!(matches!(outcome, Err(Fault::NeedsInput(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_map_in_another_order_is_the_same_child() {
    let w = World::new().await;
    w.admin.register("clerk").await;
    let _analyst = serve(&w.analyst, async |job| {
        let payload: HashMap<_, _> = (0..20).map(|number| (number.to_string(), number)).collect();
        job.hand_off("clerk", &payload).start::<String>().await?;
        Ok(job.ask("Go on?", None)?)
    });
    let mut handoff =
        w.supervisor.hand_off("analyst", &()).goal("Plan").start::<String>().await.unwrap();
    let asked = soon(handoff.result()).await.unwrap_err();
    assert_eq!(asked.question().as_deref(), Some("Go on?"));
    handoff.answer("Yes").await.unwrap();
    soon(handoff.result()).await.unwrap();
    assert_eq!(w.admin.list(json!({ "parentId": handoff.id() })).await.len(), 1);
}

#[tokio::test]
async fn a_side_effect_that_says_nothing_happened_may_run_again() {
    let (w, runs) = (World::new().await, Arc::new(AtomicU32::new(0)));
    let _analyst = serve(&w.analyst, move |job| {
        let runs = runs.clone();
        let charging = async move {
            match runs.fetch_add(1, Relaxed) {
                0 => Err(TaskError::retry_after(Duration::ZERO, "429")),
                run => Ok(format!("charged in run {run}")),
            }
        };
        async move { job.at_most_once("charge", charging).await }
    });
    let charged = soon(w.supervisor.hand_off("analyst", &()).goal("Pay").send::<String>()).await;
    assert_eq!(charged.unwrap(), "charged in run 1");
}

#[tokio::test]
async fn work_that_is_at_most_once_does_not_wait_after_a_tool_call() {
    let w = World::new().await;
    let _analyst = serve(&w.analyst, async |job| {
        job.authorize("pay", &20, None).await?;
        Ok(job.ask("And now?", None)?)
    });
    let allowed = json!({ "policy": { "allowedTools": { "values": ["pay"] } } });
    let id = w.send(and(at_most_once(), allowed)).await;
    assert_eq!(w.ready(&id).await.failure_code, "cannot_wait");
}

#[tokio::test]
async fn a_token_that_is_streamed_in_pieces_is_redacted() {
    let w = World::new().await;
    let _analyst = serve(&w.analyst, async |job| {
        let token = job.delivery().lease.clone().unwrap().token;
        job.stream(&format!("It is {}", &token[..20]));
        let mut events = Box::pin(job.client().stream_progress(msg! { "handoffId": job.id() }));
        while events.try_next().await?.unwrap().content.unwrap_or_default().text.is_empty() {}
        job.stream(&token[20..]);
        Ok("done".into())
    });
    let handoff =
        w.supervisor.hand_off("analyst", &()).goal("Tell").start::<String>().await.unwrap();
    let text: String = soon(handoff.text().map_ok(|(piece, _)| piece).try_collect()).await.unwrap();
    assert_eq!(text, "It is [secret]");
}

#[tokio::test]
async fn a_string_is_read_as_text_only_where_it_does_not_fit_as_the_value() {
    let w = World::new().await;
    let _analyst = serve(&w.analyst, async |job| Ok(job.goal().to_owned()));
    for (text, schema, output) in [
        ("spam", json!({ "enum": ["spam", "ham"] }), r#""spam""#),
        ("null", json!({ "type": ["string", "null"] }), r#""null""#),
        ("42", json!({ "type": "string" }), r#""42""#),
        (r#"It is {"n": 1}."#, json!({ "type": "object" }), r#"{"n":1}"#),
    ] {
        let contract = json!({ "outputSchemaJson": schema.to_string() });
        let id = w.send(json!({ "task": { "goal": text }, "returnContract": contract })).await;
        let result = w.ready(&id).await.result.unwrap();
        assert_eq!(result.output, Some(result_packet::Output::OutputJson(output.into())), "{text}");
    }
}

#[tokio::test]
async fn a_child_is_not_sent_its_parents_lease_token() {
    let w = World::new().await;
    let (parent, _) = w.family(json!({})).await;
    let sent =
        parent.child("key", json!({ "payloadJson": json!([parent.token]).to_string() })).await;
    refused(sent, ErrorReason::InvalidRequest, "holds its lease token");
}
