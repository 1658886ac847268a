//! `baton demo --console`: scripted agents that keep a private server busy, and go wrong in the
//! ways that real ones do. No model is called.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::specialists::take;
use crate::{
    Client,
    contract::{
        error::{Error, Result},
        packet::{self, read_message},
        proto::v1::{submit_result_request::Submission, *},
    },
};

const REPORT: &str = r#"{"type":"object","required":["cause","affected"],"properties":{"cause":{"type":"string"},"affected":{"type":"integer"}}}"#;
const SYSTEMS: [&str; 5] = ["checkout", "search", "login", "billing", "uploads"];
/// Each with its summary.
const AGENTS: [(&str, &str); 7] = [
    ("planner", "Splits an incident among the others, and writes the report"),
    ("researcher", "Searches the runbooks, and has logs read"),
    ("log-reader", "Counts errors, and wraps its JSON in prose"),
    ("editor", "Reviews reports"),
    ("cashier", "Pays refunds, once a person approves"),
    ("translator", "Is often out of quota"),
    ("standby", "Takes over when the translator fails"),
];

/// Runs until a call fails.
pub async fn run(admin: &Client) -> Result<()> {
    let schema = Some(NamedSchema { name: "report@1".into(), schema_json: REPORT.into() });
    admin.create_schema(CreateSchemaRequest { schema, ..Default::default() }).await?;
    let mut staff = JoinSet::new();
    for (name, summary) in AGENTS {
        let client = super::register(admin, name).await?;
        let description = Some(AgentDescription { summary: summary.into(), ..Default::default() });
        client.describe_agent(DescribeAgentRequest { description, ..Default::default() }).await?;
        staff.spawn(serve(client, name));
    }
    staff.spawn(dispatch(super::register(admin, "inbox").await?));
    staff.join_next().await.transpose().map_err(Error::internal)?.unwrap_or(Ok(()))
}

async fn dispatch(inbox: Client) -> Result<()> {
    for number in 0_usize.. {
        let (system, order) = (SYSTEMS[number / 3 % SYSTEMS.len()], 1000 + number);
        // What waits for a person comes at the start, and then seldom.
        let envelope = match (number % 40, number % 3) {
            (1, _) => json!({
                "route": { "agent": "cashier" },
                "task": { "type": "refund", "goal": format!("Refund order {order}") },
                "payload": { "order": order, "amount": 49.9, "currency": "EUR" },
                "policy": { "allowed_tools": ["refund"], "approval_required": ["refund"] },
            }),
            (2, _) => {
                json!({ "route": { "agent": "researcher" }, "task": { "type": "comparison", "goal": "Compare error rates with the last release" } })
            }
            (4, _) => {
                json!({ "route": { "agent": "log-reader" }, "task": { "type": "restore", "goal": format!("Read last year's {system} logs") } })
            }
            (_, 0) => json!({
                "route": { "agent": "planner" },
                "task": { "type": "incident", "goal": format!("Find out why {system} is failing") },
                "policy": { "allowed_tools": ["search_runbooks", "read_logs"], "disallowed_actions": ["restart_service"] },
                "budget": { "max_tokens": 20_000, "max_tool_calls": 10 },
                "return_contract": { "output_schema": { "$ref": "report@1" }, "reviewer": { "agent": "editor" } },
                "metadata": { "labels": { "system": system } },
            }),
            (_, 1) => count_errors(system),
            _ => json!({
                "task": { "type": "translation", "goal": format!("Translate the {system} status note into German") },
                "delivery": { "steps": [{ "routes": [{ "agent": "translator" }, { "agent": "standby" }] }], "retry": { "max_attempts": 1 } },
            }),
        };
        send(&inbox, &envelope).await?;
        pause(if number < 12 { 100 } else { 2_500 }).await;
    }
    Ok(())
}

fn count_errors(system: &str) -> Value {
    json!({
        "route": { "agent": "log-reader" },
        "task": { "type": "logs", "goal": format!("Count the errors in the {system} logs") },
        "return_contract": { "output_schema": { "$ref": "report@1" } },
    })
}

async fn serve(client: Client, name: &'static str) -> Result<()> {
    loop {
        let (delivery, lease) = take(&client, 60_000).await?;
        // A person may cancel it at any time, and then there is nothing to do about the error.
        tokio::spawn(async move { work(name, &delivery, &lease).await });
    }
}

async fn work(name: &str, delivery: &Delivery, lease: &Client) -> Result<()> {
    let (handoff, affected) = (delivery.handoff(), rand::random_range(20..900));
    let system = handoff.labels.get("system").map_or("service", String::as_str);
    pause(400).await;
    let usage = Usage {
        input_tokens: rand::random_range(600..2400),
        output_tokens: rand::random_range(80..500),
        ..Usage::default()
    };
    let note = "read the task".into();
    lease
        .report_progress(ReportProgressRequest {
            note,
            usage: Some(usage),
            fraction: Some(0.4),
            ..Default::default()
        })
        .await?;
    pause(600).await;
    let report = format!(
        "Here is the report:\n\n```json\n{{\"cause\": \"expired certificate\", \"affected\": {affected},}}\n```"
    );
    let text = match (name, handoff.task_type.as_str()) {
        ("planner", _) => {
            let research = json!({
                "route": { "agent": "researcher" },
                "task": { "type": "research", "goal": format!("Look for earlier {system} incidents") },
                "metadata": { "labels": { "system": system } },
            });
            for child in [send(lease, &research).await?, send(lease, &count_errors(system)).await?]
            {
                lease.wait_until_ready(&child).await?;
            }
            let quoted = format!(
                "{{\"cause\": \"expired certificate\", \"affected\": \"about {affected}\"}}"
            );
            submit(lease, Submission::RawText(quoted)).await?;
            pause(500).await;
            report
        }
        (_, "research") => {
            authorize(lease, "search_runbooks", &json!({ "query": system }).to_string(), "search")
                .await?;
            authorize(lease, "restart_service", "{}", "restart").await?;
            lease.wait_until_ready(&send(lease, &count_errors("load balancer")).await?).await?;
            "Two earlier incidents followed a certificate's expiry.".into()
        }
        (_, "comparison") if handoff.dialogue.is_empty() => {
            let question = "Which region should I compare: EU or US?".into();
            let asking = ResultPacket {
                status: ResultStatus::NeedsInput.into(),
                question,
                ..Default::default()
            };
            return submit(lease, Submission::Result(asking)).await;
        }
        (_, "restore") if handoff.redrive_of.is_empty() => {
            return fail(lease, "the archive is offline").await;
        }
        ("log-reader", _) if rand::random_ratio(1, 6) => {
            return fail(lease, "the log store timed out").await;
        }
        ("log-reader", _) => report,
        ("translator", _) if rand::random_ratio(1, 2) => {
            return fail(lease, "429: the model's quota is spent").await;
        }
        ("translator" | "standby", _) => "Die Störung ist behoben.".into(),
        ("editor", _) => r#"{"verdict": "approve", "score": 0.9}"#.into(),
        ("cashier", _) => {
            match authorize(lease, "refund", &delivery.envelope().payload_json, "refund").await? {
                ToolDecision::Allow => "The refund is paid.".into(),
                ToolDecision::PendingApproval => {
                    let release = ReleaseHandoffRequest {
                        wait_for: WaitFor::Approval.into(),
                        ..Default::default()
                    };
                    return lease.release_handoff(release).await.map(drop);
                }
                _ => "The refund was not approved.".into(),
            }
        }
        _ => "Error rates are level with the last release.".into(),
    };
    submit(lease, Submission::RawText(text)).await
}

async fn send(client: &Client, envelope: &Value) -> Result<String> {
    let envelope = Some(read_message(&packet::parse(&envelope.to_string())?, "")?);
    let sent = client.send_handoff(SendHandoffRequest { envelope, ..Default::default() }).await?;
    Ok(sent.handoff.unwrap_or_default().id)
}

async fn authorize(
    lease: &Client,
    tool: &str,
    arguments: &str,
    call_id: &str,
) -> Result<ToolDecision> {
    let request = AuthorizeToolCallRequest {
        tool: tool.into(),
        arguments_json: arguments.into(),
        call_id: call_id.into(),
        ..Default::default()
    };
    Ok(lease.authorize_tool_call(request).await?.decision())
}

async fn submit(lease: &Client, submission: Submission) -> Result<()> {
    lease
        .submit_result(SubmitResultRequest { submission: Some(submission), ..Default::default() })
        .await
        .map(drop)
}

async fn fail(lease: &Client, message: &str) -> Result<()> {
    submit(lease, Submission::Result(ResultPacket::failed("", message, None))).await
}

async fn pause(mean_ms: u64) {
    tokio::time::sleep(Duration::from_millis(rand::random_range(mean_ms / 2..mean_ms * 3 / 2)))
        .await;
}
