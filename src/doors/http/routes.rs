//! Every route of the HTTP door, with what `/v1/openapi.json` says of it.

use std::sync::LazyLock;

use axum::{
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{
    call::{Call, through},
    files,
    openapi::Route,
    openapi::{document, message, named, object},
    receiver, sender, streams,
};
use crate::{
    contract::{error::Result, packet::json_schema, proto::v1::*},
    doors::ingress::Door,
};

const JSON: &str = "application/json";

pub fn all() -> Vec<Route> {
    for_senders()
        .into_iter()
        .chain(for_receivers())
        .chain(for_files())
        .chain(for_operators())
        .collect()
}

fn in_json(schema: Value) -> Option<(&'static str, Value)> {
    Some((JSON, schema))
}

/// A message's schema, with one more key that is always there.
fn with(mut schema: Value, key: &str) -> Value {
    schema["properties"][key] = json!({ "type": "boolean" });
    schema["required"] = json!([key]);
    schema
}

impl Route {
    fn leads_to_state(self) -> Self {
        self.answers(200, "The state that it led to.", in_json(named("Brief")))
    }
}

fn for_senders() -> Vec<Route> {
    let mut input = message::<ProvideInputRequest>();
    input["properties"]["answer"] =
        json!({ "description": "Text, or any other JSON value, in place of parts." });
    input["properties"]["question_number"]["description"] = "The open one if left out.".into();
    let agent = json!({
        "agent_id": { "type": "string" }, "capabilities": { "type": "array", "items": { "type": "string" } },
        "summary": { "type": "string" }, "load": { "type": "integer" }, "breaker": { "enum": ["closed", "open", "probing"] },
    });
    let agents = object(
        json!({ "agents": { "type": "array", "items": object(agent, &["agent_id"]) } }),
        &["agents"],
    );
    vec![
        Route::post("/v1/handoff", "send", through(sender::send))
            .summary("Send a handoff. Under a lease it is a child; a short request from the task's holder is a transfer.")
            .parameter("query", "to", "string", "The receiver, in place of the packet's route.")
            .parameter("query", "capability", "string", "Any agent that can do this, in place of the packet's route.")
            .parameter("header", "traceparent", "string", "The W3C trace context.")
            .takes(&["wait", "key", "lease"])
            .body(JSON, json!({ "type": "object", "description": "A packet in any form that Baton reads." }))
            .needs_body()
            .answers(202, "The handoff is on disk.", in_json(named("Status"))),
        Route::get("/v1/handoff/{id}", "status", through(sender::status))
            .summary("Read a handoff, and wait for its end or a question.")
            .takes(&["wait"])
            .answers(200, "The handoff as it stands.", in_json(named("Status"))),
        Route::get("/v1/handoff/{id}/events", "events", through(streams::events))
            .summary("Follow a handoff's events up to its end.")
            .parameter("header", "Last-Event-ID", "integer", "The last id that was seen.")
            .answers(200, "Each event's id is its sequence number, and its data is a HandoffEvent as packets write it.", Some(("text/event-stream", json!({ "type": "string" }))))
            .answers(204, "The handoff has ended, and nothing follows that id.", None),
        Route::get("/v1/handoff/{id}/tree", "tree", through(streams::tree))
            .summary("Follow the events of a handoff and its descendants, until all have ended.")
            .parameter("header", "Last-Event-ID", "string", "The last id that was seen.")
            .parameter("query", "after", "string", "The same, for a first connection.")
            .parameter("query", "token", "string", "A watch token, in place of the bearer token.")
            .answers(200, "Each event's id is a cursor, and its data is a HandoffEvent with the `parent_id` of its handoff.", Some(("text/event-stream", json!({ "type": "string" }))))
            .answers(204, "The tree has ended, and nothing follows that id.", None),
        Route::post("/v1/handoff/{id}/watch-token", "watch_token", through(sender::watch_token))
            .summary("Make a token with which a web page follows the tree.")
            .body(JSON, message::<CreateWatchTokenRequest>())
            .answers(200, "The token.", in_json(message::<CreateWatchTokenResponse>())),
        Route::post("/v1/handoff/{id}/input", "input", through(sender::input))
            .summary("Answer a question, or take the draft.")
            .takes(&["key"])
            .body(JSON, input)
            .needs_body()
            .leads_to_state(),
        Route::post("/v1/handoff/{id}/cancel", "cancel", through(sender::cancel))
            .summary("Call a handoff off.")
            .takes(&["key"])
            .body(JSON, message::<CancelHandoffRequest>())
            .leads_to_state(),
        Route::post("/v1/handoff/{id}/redrive", "redrive", through(sender::redrive))
            .summary("Take a failed or partial handoff up again, keeping the work that is finished.")
            .takes(&["key"])
            .body(JSON, message::<RedriveHandoffRequest>())
            .answers(200, "The new handoff.", in_json(named("Brief"))),
        Route::get("/v1/agents/capable", "capable", through(sender::capable))
            .summary("List up to 1,000 agents with a capability, the healthy and least loaded first.")
            .parameter("query", "task_type", "string", "The capability.")
            .answers(200, "The agents.", in_json(agents)),
    ]
}

fn for_receivers() -> Vec<Route> {
    let text = json!({ "type": "string" });
    let packet = json!({ "type": "object", "description": "The work as a handoff/v1 packet; its schema is schemas/handoff-v1.json." });
    let work = |status: Value| json!({ "handoff_id": text, "status": status, "lease": named("Lease"), "packet": packet });
    let verdict = json!({ "enum": ["accepted", "rejected"] });
    let acknowledgment = json!({
        "type": { "const": "handoff_acknowledgment" }, "handoff_id": text, "status": verdict, "receiver_agent_id": text,
        "estimated_completion_time": { "type": "string", "format": "date-time" },
        "reason": message::<Rejection>()["properties"]["reason"], "message": text,
    });
    let held = |route: Route, summary| route.summary(summary).takes(&["lease", "key"]);
    vec![
        Route::post("/v1/receive", "receive", through(receiver::receive))
            .summary("Take the next handoff.")
            .parameter("query", "lease", "string", "How long each renewal of the lease lasts.")
            .parameter("query", "accept", "boolean", "False takes an offer, which is then to be acknowledged.")
            .parameter("query", "instance", "string", "Which of the agent's processes this is.")
            .parameter("query", "build", "string", "Which version of the agent this is.")
            .takes(&["wait", "key"])
            .answers(200, "Work.", in_json(object(work(named("State")), &["handoff_id", "status", "lease", "packet"])))
            .answers(204, "The wait ran out.", None),
        held(Route::post("/v1/handoff/{id}/acknowledge", "acknowledge", through(receiver::acknowledge)), "Accept or reject a handoff. Its receiver needs no earlier receive.")
            .body(JSON, object(acknowledgment, &["status"]))
            .needs_body()
            .answers(200, "An accepted handoff's lease lasts until the estimated completion, or else for half the time \
                left. Where no retry could follow, it lasts until the deadline.", in_json(object(work(verdict), &["handoff_id", "status"]))),
        held(Route::post("/v1/handoff/{id}/progress", "progress", through(receiver::progress)), "Renew the lease, and say how far the work is.")
            .body(JSON, message::<ReportProgressRequest>())
            .answers(200, "Whether to go on.", in_json(with(message::<ReportProgressResponse>(), "stop"))),
        held(Route::post("/v1/handoff/{id}/result", "result", through(receiver::result)), "Give the result: a handoff-result/v1 packet, a handoff_error, or the output as a model wrote it.")
            .body(JSON, json!({}))
            .body("text/plain", text.clone())
            .needs_body()
            .leads_to_state()
            .answers(422, "It does not fit. While the status is working, repair it and post again.", in_json(named("Error"))),
        held(Route::post("/v1/handoff/{id}/release", "release", through(receiver::release)), "Give the work back, spending no attempt.")
            .body(JSON, message::<ReleaseHandoffRequest>())
            .leads_to_state(),
        held(Route::post("/v1/handoff/{id}/usage", "usage", through(receiver::usage)), "Add what a call to a model consumed.")
            .body(JSON, message::<AddUsageRequest>())
            .needs_body()
            .answers(200, "It is counted.", in_json(message::<AddUsageResponse>())),
        held(Route::post("/v1/handoff/{id}/begin-once", "begin_once", through(receiver::begin_once)), "Ask for the result that is saved under a name.")
            .body(JSON, message::<BeginOnceRequest>())
            .needs_body()
            .answers(200, "The result. If none is saved, do the work and call finish-once.", in_json(with(message::<BeginOnceResponse>(), "is_saved"))),
        held(Route::post("/v1/handoff/{id}/finish-once", "finish_once", through(receiver::finish_once)), "Save a result under a name, or withdraw the name with nothing done.")
            .body(JSON, message::<FinishOnceRequest>())
            .needs_body()
            .answers(200, "It is on disk.", in_json(message::<FinishOnceResponse>())),
    ]
}

fn for_files() -> Vec<Route> {
    const BYTES: &str = "application/octet-stream";
    let file = json_schema::definitions()["Part"]["properties"]["file"].take();
    vec![
        Route::post("/v1/files", "upload", files::upload)
            .summary("Store a file, for a handoff to refer to. The Content-Type is its media type.")
            .parameter("query", "name", "string", "What to save it as.")
            .parameter("query", "sha256", "string", "The digest that the bytes must have.")
            .parameter("query", "size", "integer", "Required where there is no Content-Length.")
            .takes(&["lease"])
            .body(BYTES, json!({}))
            .answers(201, "The bytes are durable. Put this object in a payload or an output, or under an artifact's `file`.", in_json(file)),
        Route::get("/v1/files/{sha256}", "download", through(files::download))
            .summary("Read a file.")
            .parameter("path", "sha256", "string", "The file's `baton_file`.")
            .parameter("query", "handoff", "string", "A handoff that refers to it.")
            .parameter("query", "name", "string", "What a browser is to save it as.")
            .parameter("query", "token", "string", "A watch token, for a file of its result.")
            .parameter("header", "Range", "string", "`bytes=N-` resumes a download.")
            .answers(200, "Its bytes, as an attachment.", Some((BYTES, json!({}))))
            .answers(206, "The rest of them.", Some((BYTES, json!({})))),
    ]
}

fn for_operators() -> Vec<Route> {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| document(all()));
    vec![
        Route::get("/v1/openapi.json", "describe", async || {
            ([(CONTENT_TYPE, JSON)], DOCUMENT.as_str())
        })
        .summary("This description.")
        .open()
        .answers(200, "The description.", in_json(json!({ "type": "object" }))),
        Route::get("/metrics", "metrics", through(metrics))
            .summary("Prometheus metrics, for an observer.")
            .answers(
                200,
                "The metrics.",
                Some(("application/openmetrics-text", json!({ "type": "string" }))),
            ),
        Route::get("/livez", "liveness", "live\n")
            .summary("Whether the process answers.")
            .probe()
            .answers(200, "It does.", None),
        Route::get("/readyz", "readiness", readiness)
            .summary("Whether it should be sent calls.")
            .probe()
            .answers(200, "It should.", None)
            .answers(503, "Its database takes no writes, or it is stopping.", None),
    ]
}

async fn metrics(call: Call) -> Result<Response> {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], call.services.monitoring.scrape(&call.caller).await?)
        .into_response())
}

async fn readiness(State(Door { services, .. }): State<Door>) -> (StatusCode, &'static str) {
    if *services.health.readiness().borrow() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
