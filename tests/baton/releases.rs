//! What a release stored opens whole, and its work can be finished.

use std::path::Path;

use HandoffState::*;
use baton::testing::{Clock, start};

use crate::support::*;

/// Long enough that nothing in a recorded database runs out.
const AGES: &str = "3000000000s";
const FLAGS: [&str; 4] = ["--offer-timeout", AGES, "--retention", AGES];

/// Leaves a handoff in every state. Gives the tokens, and each handoff as its status shows it.
async fn leave_work(w: &World) -> Value {
    w.admin.register("editor").await;
    let mut leases = serde_json::Map::new();
    w.admin
        .create_schema(msg! { "schema": { "name": "count@1", "schemaJson": SCHEMA } })
        .await
        .unwrap();
    let mut begin = async |name: &str, fields: Value| {
        let usual = json!({
            "task": { "id": name, "timeout": AGES },
            "metadata": { "labels": { "case": name } },
            "policy": { "allowedTools": { "values": ["pay"] }, "approvalRequired": ["pay"] },
            "returnContract": { "outputSchemaJson": r#"{"$ref":"count@1"}"# },
        });
        let request = msg! { "envelope": envelope(and(usual, fields)), "idempotencyKey": name, "userToken": "a-users-token" };
        w.supervisor.send_handoff(request).await.unwrap();
        let held = w
            .analyst
            .receive(json!({ "accept": name != "offered", "leasePeriod": AGES }))
            .await
            .unwrap();
        leases.insert(name.into(), held.token.clone().into());
        held
    };
    begin("completed", json!({})).await.submit("It is {'n': 9007199254740993}").await.unwrap();
    begin("partial", json!({}))
        .await
        .give(json!({ "status": "RESULT_STATUS_PARTIAL", "summary": "half" }))
        .await;
    begin("failed", json!({ "delivery": { "retry": { "maxAttempts": 1 } } }))
        .await
        .fail("no")
        .await;
    w.supervisor.cancel(&begin("canceled", json!({})).await.id).await.unwrap();
    let erased = begin("erased", json!({})).await;
    erased.submit(r#"{"n": 1}"#).await.unwrap();
    w.admin.erase_handoffs(msg! { "handoffId": erased.id }).await.unwrap();
    begin("offered", json!({})).await;
    let working = begin("working", json!({})).await;
    working
        .report(json!({ "checkpointJson": "[1]", "usage": { "inputTokens": 5 } }))
        .await
        .unwrap();
    begin("asking", json!({}))
        .await
        .give(json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "Which?" }))
        .await;
    let waiting = begin("waiting", json!({})).await;
    waiting.authorize("pay", "[20]", "call").await;
    waiting.wait_for(WaitFor::Approval).await;
    begin("reviewed", json!({ "returnContract": { "reviewer": { "agent": "editor" } } }))
        .await
        .submit(r#"{"n": 1}"#)
        .await
        .unwrap();
    working.lease.send(json!({})).await.unwrap();

    let mut statuses = Vec::new();
    for id in w.admin.list(json!({})).await {
        statuses.push(w.cli().run(&["status", &id, "--json"]).await.json()["handoff"].take());
    }
    json!({ "supervisor": w.token_of("supervisor").await, "leases": leases, "handoffs": statuses })
}

/// A later release may add to a status, and must keep all that was there.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

/// `change` is a statement for the recorded database.
async fn open_and_finish(recorded: &Path, change: &str) {
    let (folder, database) = (tempfile::tempdir().unwrap(), new_database().await);
    let cli = Cli::new(folder.path(), &format!("http://{}", own_address()));
    let mut flags = [
        &FLAGS[..],
        &["--data", folder.path().to_str().unwrap(), "--listen", &cli.url["http://".len()..]],
    ]
    .concat();
    for name in ["keyring.json"].into_iter().chain(database.is_none().then_some("baton.db")) {
        std::fs::copy(recorded.join(name), folder.path().join(name)).unwrap();
    }
    if let Some(url) = &database {
        let mut dump = std::fs::read(recorded.join("dump.sql")).unwrap();
        dump.extend(format!("SET search_path TO public; {change}").bytes());
        finish(
            cli.program("scripts/postgres").args(["psql", "--quiet", "--set=ON_ERROR_STOP=1", url]),
            &dump,
        )
        .await
        .ok();
        flags.extend(["--database", url]);
    } else {
        rusqlite::Connection::open(folder.path().join("baton.db"))
            .unwrap()
            .execute_batch(change)
            .unwrap();
    }
    let server = start(&flags, Clock::default()).await.unwrap();
    let work: Value =
        serde_json::from_slice(&std::fs::read(recorded.join("work.json")).unwrap()).unwrap();
    let mut states = std::collections::BTreeSet::new();
    for then in work["handoffs"].as_array().unwrap() {
        let now = cli.run(&["status", then["id"].as_str().unwrap(), "--json"]).await.json();
        assert!(holds(&now["handoff"], then), "{then} has become {now}");
        states.insert(then["state"].as_str());
    }
    assert_eq!(states.len(), 10);
    let indexed = json!({ "search": "errors", "failureCode": "work_failed", "states": ["HANDOFF_STATE_FAILED"] });
    assert_eq!(cli.admin().list(indexed).await.len(), 1);
    for token in [server.admin_token(), work["supervisor"].as_str().unwrap()] {
        let page = web()
            .get(server.http_url() + "/console/waiting")
            .bearer_auth(token)
            .send()
            .await
            .unwrap();
        let page = page.text().await.unwrap();
        let cards = ["approval", "question", "dead"]
            .map(|kind| page.matches(&format!(r#" id="{kind}-"#)).count());
        assert_eq!(cards, [usize::from(token == server.admin_token()), 1, 1]);
    }
    Box::pin(finish_work(&cli, &work)).await;
}

async fn finish_work(cli: &Cli, work: &Value) {
    let admin = cli.admin();
    let with = |token: &Value| admin.with_token(token.as_str().unwrap()).unwrap();
    let (supervisor, analyst) = (with(&work["supervisor"]), admin.acting_as("analyst").unwrap());
    let case = async |name: &str| {
        supervisor
            .list(json!({ "labels": { "case": name }, "idempotencyKey": name }))
            .await
            .remove(0)
    };
    let reused = supervisor
        .send_handoff(msg! { "envelope": envelope(json!({})), "idempotencyKey": "completed" })
        .await;
    refused(reused, ErrorReason::IdempotencyKeyReused, &case("completed").await);
    let child = analyst.take().await;
    assert_eq!(child.delivery.lease.as_ref().unwrap().user_token, "a-users-token");
    child.submit("done").await.unwrap();
    with(&work["leases"]["offered"])
        .acknowledge_handoff(msg! { "acknowledgment": { "accept": {} } })
        .await
        .unwrap();
    for name in ["offered", "working"] {
        with(&work["leases"][name]).submit_result(msg! { "rawText": r#"{"n": 2}"# }).await.unwrap();
    }
    admin
        .acting_as("editor")
        .unwrap()
        .take()
        .await
        .submit(r#"{"verdict": "approve"}"#)
        .await
        .unwrap();
    supervisor.provide_input(msg! { "handoffId": case("asking").await, "questionNumber": 1, "parts": [{ "text": "This" }] }).await.unwrap();
    let approval = admin.list_approvals(msg! {}).await.unwrap().approvals.remove(0);
    admin.decide_approval(msg! { "approvalId": approval.id, "approve": true }).await.unwrap();
    supervisor
        .redrive_handoff(msg! { "handoffId": case("failed").await, "userToken": "a-users-token" })
        .await
        .unwrap();
    for _ in 0..3 {
        assert_eq!(analyst.take().await.submit(r#"{"n": 3}"#).await.unwrap().state(), Completed);
    }

    let total = admin.get_statistics(msg! { "window": "31622400s" }).await.unwrap().total.unwrap();
    let all = admin.list_handoffs(msg! {}).await.unwrap().handoffs;
    let completed = all.iter().filter(|handoff| handoff.state() == Completed).count();
    assert_eq!((all.len(), completed, all.iter().all(|handoff| handoff.is_final)), (13, 10, true));
    assert!(total.completed >= 8);
    let export = cli.run(&["audit", "export"]).await.ok();
    assert!(
        cli.feed(&["audit", "verify", "--any-signer"], export.as_bytes())
            .await
            .ok()
            .contains("in 14 logs (1 erased)")
    );
}

fn kind_of_database() -> &'static str {
    if std::env::var_os("BATON_TEST_DATABASE").is_some() { "postgres" } else { "sqlite" }
}

/// With `BATON_RECORD_RELEASE` set to a release's folder, what it stores is kept there.
#[tokio::test]
async fn what_this_version_stores_can_be_finished() {
    let (w, scratch) = (World::with(&FLAGS).await, tempfile::tempdir().unwrap());
    let work = Box::pin(leave_work(&w)).await;
    let recorded = std::env::var_os("BATON_RECORD_RELEASE")
        .map_or(scratch.path().into(), |folder| root().join(folder))
        .join(kind_of_database());
    if let Some(url) = &w.database {
        let dump = finish(
            w.cli().program("scripts/postgres").args([
                "pg_dump",
                "--no-owner",
                "--no-privileges",
                url,
            ]),
            b"",
        )
        .await
        .ok();
        std::fs::create_dir_all(&recorded).unwrap();
        std::fs::write(recorded.join("dump.sql"), dump + "\n").unwrap();
        std::fs::copy(w.folder.path().join("keyring.json"), recorded.join("keyring.json")).unwrap();
    } else {
        w.cli().run(&["backup", recorded.to_str().unwrap()]).await.ok();
    }
    std::fs::write(recorded.join("work.json"), format!("{work}\n")).unwrap();
    Box::pin(open_and_finish(&recorded, "")).await;
}

#[tokio::test]
async fn what_every_release_stored_can_be_finished() {
    let releases =
        std::fs::read_dir(root().join("releases")).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = releases.filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        Box::pin(open_and_finish(&release.join(kind_of_database()), "")).await;
    }
}

#[tokio::test]
async fn work_that_had_no_candidate_in_the_first_release_is_delivered() {
    let recorded = root().join("releases/0.1.0").join(kind_of_database());
    Box::pin(open_and_finish(&recorded, "DELETE FROM queue;")).await;
}

#[tokio::test]
async fn a_check_says_what_is_pending_and_changes_nothing() {
    let (folder, recorded) =
        (tempfile::tempdir().unwrap(), root().join("releases/0.1.0/sqlite/baton.db"));
    let copy = folder.path().join("baton.db");
    std::fs::copy(&recorded, &copy).unwrap();
    let ran = Cli::new(folder.path(), "http://127.0.0.1:1").run(&["migrate", "--check"]).await;
    assert!(ran.code == Some(1) && ran.out.starts_with("pending: format 2"), "{ran:?}");
    assert_eq!(std::fs::read(copy).unwrap(), std::fs::read(recorded).unwrap());
}

#[tokio::test]
async fn a_running_server_stops_writing_once_a_later_release_has_migrated() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    w.count("INSERT INTO migrations VALUES (99, 99) RETURNING version").await;
    let (lease, admin) = (held.lease.with_patience(seconds(0)), w.admin.with_patience(seconds(0)));
    refused(
        lease.report_progress(msg! { "note": "late" }).await,
        ErrorReason::Unavailable,
        "format 99",
    );
    let added = admin.create_agent(msg! { "agent": { "name": "late" } }).await;
    refused(added, ErrorReason::Unavailable, "format 99");
    until(async || web().get(w.http_url("/readyz")).send().await.unwrap().status() == 503).await;
}
