//! Every RPC against every kind of caller.

use std::collections::BTreeSet;

use prost::Message;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use tonic::{Code, client::Grpc, codec::*};

use crate::support::*;

/// Of the file that each scene hands over.
const SCAN_SHA256: &str = "59ad1b2fc74287ded1bba7af67765d23ad4a49f1ae51902cc2ed3f8ebee96cfa";

const CALLERS: [&str; 10] = [
    "sender",
    "holder",
    "own lease",
    "past holder",
    "stranger",
    "other namespace",
    "revoked",
    "another lease",
    "observer",
    "operator",
];

/// An RPC, what becomes of the handoff first, and a request. Then each caller's answer, in the order
/// above: `+` done, `-` denied, `?` not found, `!` unauthenticated.
fn table(
    id: &str,
    lease: &str,
    approval: &str,
) -> Vec<(&'static str, &'static str, Value, &'static str)> {
    const READS: &str = "++++??!?++";
    const SENDERS: &str = "+---??!?-+";
    const HOLDERS: &str = "-++---!---";
    const ANYONE: &str = "++++++!+++";
    const ADMIN: &str = "------!--+";
    let (named, held) = (json!({ "handoffId": id }), json!({ "leaseToken": lease }));
    vec![
        ("SendHandoff", "", json!({ "envelope": envelope(json!({})) }), "++++++!+-+"),
        ("SendHandoff", "", and(json!({ "envelope": envelope(json!({})) }), held.clone()), HOLDERS),
        ("GetStatus", "", named.clone(), READS),
        ("StreamProgress", "", named.clone(), READS),
        ("StreamTree", "", named.clone(), READS),
        ("WaitForHandoffs", "", json!({ "handoffIds": [id] }), READS),
        ("UploadFile", "", json!({ "file": {} }), "++++++!+-+"),
        ("UploadFile", "", and(json!({ "file": {} }), held.clone()), HOLDERS),
        ("DownloadFile", "", json!({ "sha256": SCAN_SHA256 }), READS),
        ("ListHandoffs", "", json!({}), "++-+++!-++"),
        ("ListHandoffs", "", json!({ "parentId": id }), READS),
        (
            "ProvideInput",
            "asks",
            json!({ "handoffId": id, "questionNumber": 1, "parts": [{ "text": "a" }] }),
            "+-x-??!?-+",
        ),
        ("CancelHandoff", "", named.clone(), SENDERS),
        (
            "ChangeHandoffs",
            "",
            json!({ "action": "BULK_ACTION_CANCEL", "filter": { "agent": "analyst" } }),
            "++-+++!-++",
        ),
        (
            "ChangeHandoffs",
            "",
            json!({ "action": "BULK_ACTION_DISMISS", "filter": { "agent": "analyst" } }),
            ADMIN,
        ),
        ("CreateWatchToken", "", named.clone(), SENDERS),
        ("RedriveHandoff", "fails", named.clone(), "+-x-??!?-+"),
        ("ReceiveHandoff", "queued", named.clone(), "x+-x??!-x-"),
        (
            "AcknowledgeHandoff",
            "offered",
            and(json!({ "acknowledgment": { "accept": {} } }), held.clone()),
            HOLDERS,
        ),
        ("ReportProgress", "", held.clone(), HOLDERS),
        ("SubmitResult", "", and(json!({ "rawText": "done" }), held.clone()), HOLDERS),
        ("ReleaseHandoff", "", held.clone(), HOLDERS),
        (
            "TransferHandoff",
            "",
            and(json!({ "routes": [{ "agent": "stranger" }] }), held.clone()),
            HOLDERS,
        ),
        ("ListPermittedTools", "", held.clone(), HOLDERS),
        ("AddUsage", "", and(json!({ "usage": {} }), held.clone()), HOLDERS),
        ("BeginOnce", "", and(json!({ "name": "a", "requestId": "r" }), held.clone()), HOLDERS),
        (
            "FinishOnce",
            "begun",
            and(json!({ "name": "a", "withdraw": true }), held.clone()),
            HOLDERS,
        ),
        ("AuthorizeToolCall", "", and(json!({ "tool": "a", "callId": "1" }), held), HOLDERS),
        ("DescribeAgent", "", json!({}), "++-+++!-+?"),
        ("GetWebhookSecret", "", json!({}), "++-+++!-++"),
        ("GetWebhookSecret", "", json!({ "ofNamespace": true }), ADMIN),
        ("GetAgent", "", json!({ "name": "analyst" }), ANYONE),
        ("ListAgents", "", json!({}), ANYONE),
        ("GetSchema", "", json!({ "name": "any@1" }), "+++++?!+++"),
        ("ListSchemas", "", json!({}), ANYONE),
        ("PutNamespace", "", json!({ "namespace": { "name": "new" } }), ADMIN),
        ("ListNamespaces", "", json!({}), ADMIN),
        ("CreateAgent", "", json!({ "agent": { "name": "new" } }), ADMIN),
        ("PutAgent", "", json!({ "agent": { "name": "new" } }), ADMIN),
        ("CreateToken", "", json!({ "agent": "new" }), ADMIN),
        ("PauseAgent", "", json!({ "name": "new" }), ADMIN),
        ("ResumeAgent", "", json!({ "name": "new" }), ADMIN),
        ("ResetBreaker", "", json!({ "name": "new" }), ADMIN),
        ("DeleteAgent", "", json!({ "name": "new" }), ADMIN),
        ("ListTokens", "", json!({}), ADMIN),
        ("RevokeToken", "", json!({ "id": "none" }), "------!--?"),
        ("PutRole", "", json!({ "role": { "name": "new" } }), ADMIN),
        ("ListRoles", "", json!({}), ADMIN),
        ("DeleteRole", "", json!({ "name": "new" }), ADMIN),
        ("CreateSchema", "", json!({ "schema": { "name": "new@1", "schemaJson": "{}" } }), ADMIN),
        ("ListApprovals", "", json!({}), "------!-++"),
        ("DecideApproval", "", json!({ "approvalId": approval }), ADMIN),
        ("DismissHandoff", "fails", named.clone(), ADMIN),
        ("EraseHandoffs", "fails", named.clone(), ADMIN),
        ("ExportAudit", "", named, ADMIN),
        ("GetStatistics", "", json!({}), "------!-++"),
        ("CreateConsoleLink", "", json!({}), "++-+++!-++"),
        ("ListPublicKeys", "", json!({}), ADMIN),
        ("RetireKey", "", json!({ "id": "x" }), "------!--?"),
    ]
}

/// Sends encoded requests, and drops what comes back.
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = ();
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = tonic::Status;

    fn encode(&mut self, item: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), tonic::Status> {
        bytes::BufMut::put_slice(out, &item);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = ();
    type Error = tonic::Status;

    fn decode(&mut self, _: &mut DecodeBuf<'_>) -> Result<Option<()>, tonic::Status> {
        Ok(Some(()))
    }
}

fn methods() -> Vec<MethodDescriptor> {
    CONTRACT.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
}

/// `x` is a failed precondition: a state that does not allow it, or a lease that has ended.
async fn call(w: &World, rpc: &str, request: Value, token: &str) -> char {
    let method = methods().into_iter().find(|method| method.name() == rpc).unwrap();
    let mut request = tonic::Request::new(
        DynamicMessage::deserialize(method.input(), request).unwrap().encode_to_vec(),
    );
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    let mut grpc = Grpc::new(w.channel().await);
    grpc.ready().await.unwrap();
    let path = format!("/{}/{rpc}", method.parent_service().full_name());
    let first = async {
        grpc.server_streaming(request, path.parse().unwrap(), Raw)
            .await?
            .into_inner()
            .message()
            .await
    };
    match first.await.map_err(|status| (status.code(), status)) {
        Ok(_) => '+',
        Err((Code::PermissionDenied, _)) => '-',
        Err((Code::NotFound, _)) => '?',
        Err((Code::Unauthenticated, _)) => '!',
        Err((Code::FailedPrecondition, _)) => 'x',
        Err((_, status)) => panic!("{rpc}: {status}"),
    }
}

/// A handoff that `past` gave to the analyst, and the id of an approval that it waits for.
async fn scene(w: &World, past: &Client, then: &str) -> (Held, String) {
    let policy = json!({ "allowedTools": { "values": ["pay"] }, "approvalRequired": ["pay"] });
    let scan = with_files(&[&w.supervisor.put("scan.txt", "scan").await.unwrap()]);
    let id = w.send(and(json!({ "route": { "agent": "past" }, "policy": policy }), scan)).await;
    let take = async |agent: &Client, accept| {
        agent.receive(json!({ "handoffId": id, "accept": accept })).await.unwrap()
    };
    let first = take(past, true).await;
    let approval = first.authorize("pay", "", "1").await.approval_id;
    first.lease.transfer_handoff(msg! { "routes": [{ "agent": "analyst" }] }).await.unwrap();
    let held = take(&w.analyst, then != "offered").await;
    match then {
        "asks" => {
            held.give(json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "?" })).await
        }
        "fails" => {
            held.give(
                json!({ "status": "RESULT_STATUS_FAILED", "failure": { "retryable": false } }),
            )
            .await
        }
        "queued" => held.wait_for(WaitFor::Unspecified).await,
        "begun" => held.once("a").await.map(|_| HandoffState::Working).unwrap(),
        _ => HandoffState::Working,
    };
    (held, approval)
}

#[tokio::test]
async fn every_rpc_answers_every_kind_of_caller_as_the_table_says() {
    let rows: BTreeSet<_> = table("", "", "").into_iter().map(|row| row.0.to_owned()).collect();
    assert_eq!(
        rows,
        methods().iter().map(|method| method.name().to_owned()).collect(),
        "every RPC needs a row"
    );

    // The scenes leave offers and leases behind, which must not lapse however long this takes.
    let w = World::with(&["--offer-timeout", "1h", "--default-lease", "1h"]).await;
    w.admin
        .create_schema(msg! { "schema": { "name": "any@1", "schemaJson": "{}" } })
        .await
        .unwrap();
    w.admin.put_namespace(msg! { "namespace": { "name": "other" } }).await.unwrap();
    let (past, other) = (w.admin.register("past").await, w.admin.in_namespace("other").unwrap());
    w.admin.register("stranger").await;
    w.admin.with_role("observer", json!({ "rights": ["RIGHT_OBSERVE"] })).await;
    other.register("analyst").await;
    let token = async |admin: &Client, agent: &str| {
        admin.create_token(msg! { "agent": agent }).await.unwrap()
    };
    let mut tokens = Vec::new();
    for caller in CALLERS {
        tokens.push(match caller {
            "sender" => token(&w.admin, "supervisor").await.secret,
            "holder" => token(&w.admin, "analyst").await.secret,
            "past holder" => token(&w.admin, "past").await.secret,
            "other namespace" => token(&other, "analyst").await.secret,
            "another lease" => w.begin(json!({})).await.token,
            "operator" | "own lease" => w.admin_token.clone(),
            "revoked" => {
                let made = token(&w.admin, "supervisor").await;
                w.admin.revoke_token(msg! { "id": made.token.unwrap().id }).await.unwrap();
                made.secret
            }
            name => token(&w.admin, name).await.secret,
        });
    }
    let mut wrong = Vec::new();
    for (index, (rpc, then, _, expected)) in table("", "", "").into_iter().enumerate() {
        let (mut answers, mut current) = (String::new(), scene(&w, &past, then).await);
        for (caller, token) in CALLERS.into_iter().zip(&tokens) {
            let (held, approval) = &current;
            let (request, before) = (
                table(&held.id, &held.token, approval).swap_remove(index).2,
                w.status(&held.id).await,
            );
            answers.push(
                call(&w, rpc, request, if caller == "own lease" { &held.token } else { token })
                    .await,
            );
            if w.status(&held.id).await != before {
                assert!(
                    answers.ends_with('+'),
                    "{rpc} was refused to the {caller}, and changed the handoff"
                );
                current = scene(&w, &past, then).await;
            }
        }
        wrong.extend((answers != expected).then_some((rpc, answers, expected)));
    }
    assert_eq!(wrong, []);
}

#[tokio::test]
async fn observers_see_only_what_they_are_cleared_for() {
    let w = World::new().await;
    let observer = w.admin.with_role("observer", json!({ "rights": ["RIGHT_OBSERVE"] })).await;
    w.admin.with_role("vault", json!({ "clearance": "CLASSIFICATION_RESTRICTED" })).await;
    let secret = w.send(json!({ "route": { "agent": "vault" }, "policy": { "classification": "CLASSIFICATION_CONFIDENTIAL" } })).await;
    let plain = w.send(json!({})).await;
    assert_eq!(observer.list(json!({})).await, [plain.as_str()]);
    refused(observer.status(&secret).await, ErrorReason::NotFound, "no handoff");
}

#[tokio::test]
async fn an_observers_stream_ends_with_its_right() {
    use futures_util::TryStreamExt;
    let w = World::new().await;
    let observer = w.admin.with_role("observer", json!({ "rights": ["RIGHT_OBSERVE"] })).await;
    let plain = w.send(json!({})).await;
    let mut stream = std::pin::pin!(observer.stream_progress(msg! { "handoffId": plain }));
    stream.try_next().await.unwrap();
    w.cli().run(&["role", "set", "observer", "--right", "start"]).await.ok();
    refused(soon(stream.try_next()).await, ErrorReason::NotFound, "no handoff");
}
