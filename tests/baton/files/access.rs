//! Whoever may read a handoff may read its files, and pass them on. Nobody else may do either.

use ErrorReason::*;

use crate::support::*;

/// A file of another agent's, of which the caller knows all but the bytes.
async fn foreign(w: &World) -> File {
    let (owner, name) = (w.admin.register("owner").await, "owner");
    let file = owner.put("secret.txt", "secret").await.unwrap();
    owner.send(and(with_files(&[&file]), json!({ "route": { "agent": name } }))).await.unwrap();
    file
}

#[tokio::test]
async fn a_receiver_reads_a_file_once_it_is_handed_over() {
    let w = World::new().await;
    let file = w.supervisor.put("a.txt", "text").await.unwrap();
    refused(w.analyst.get(&file).await, NotFound, "no file");
    let held = w.begin(with_files(&[&file])).await;
    assert_eq!(w.analyst.get(&file).await.unwrap(), b"text");
    assert_eq!(held.lease.get(&file).await.unwrap(), b"text");
}

#[tokio::test]
async fn a_lease_reads_none_of_its_agents_other_files() {
    let w = World::new().await;
    let (uploaded, given) =
        (w.analyst.put("a", "own").await.unwrap(), w.supervisor.put("b", "given").await.unwrap());
    w.begin(with_files(&[&given])).await;
    let other = w.begin(json!({})).await;
    for file in [uploaded, given] {
        refused(other.lease.get(&file).await, NotFound, "no file");
    }
}

#[tokio::test]
async fn a_lease_that_has_ended_reads_nothing() {
    let w = World::new().await;
    let file = w.supervisor.put("a", "text").await.unwrap();
    let held = w.begin(with_files(&[&file])).await;
    held.submit("done").await.unwrap();
    refused(held.lease.get(&file).await, LeaseLost, "ended");
}

#[tokio::test]
async fn no_sender_can_refer_to_a_file_that_it_may_not_read() {
    let w = World::new().await;
    let file = foreign(&w).await;
    let text = referring_to(&file);
    for fields in [
        with_files(&[&file]),
        json!({ "payloadJson": text }),
        json!({ "payloadJson": text.replace("baton_file", r"b\u0061ton_file") }),
        json!({ "state": { "artifacts": [{ "parts": [{ "json": text }] }] } }),
        json!({ "delivery": { "fallbackResult": { "outputJson": text } } }),
    ] {
        refused(w.supervisor.send(fields).await, InvalidRequest, "that the caller may read");
    }
    let held = w.begin(json!({})).await;
    held.ask("Which?").await;
    let answer = msg! { "handoffId": held.id, "questionNumber": 1, "parts": [file_part(&file)] };
    refused(w.supervisor.provide_input(answer).await, InvalidRequest, "that the caller may read");
}

#[tokio::test]
async fn no_holder_can_refer_to_a_file_that_it_may_not_read() {
    let w = World::new().await;
    let (file, (held, _)) = (
        foreign(&w).await,
        w.family(json!({ "returnContract": { "outputSchemaJson": r#"{"type":"object"}"# } })).await,
    );
    let (text, part, lease) = (referring_to(&file), file_part(&file), &held.lease);
    let packet = json!({ "packet_schema": "handoff-result/v1", "status": "completed", "result": { "artifacts": [{ "content": {} }, { "file": { "baton_file": file.sha256, "size": file.size } }] } });
    held.once("a").await.unwrap();
    for outcome in [
        held.child("a", with_files(&[&file])).await.map(drop),
        held.submit(&format!("Here: ```json\n{text}\n```")).await.map(drop),
        held.submit(&packet.to_string()).await.map(drop),
        lease.submit_result(msg! { "rawText": "{}", "files": [part["file"]] }).await.map(drop),
        lease.submit_result(msg! { "rawText": "{}", "checkpointJson": text }).await.map(drop),
        held.report(json!({ "checkpointJson": text })).await.map(drop),
        held.report(json!({ "chunk": { "artifact": { "id": "a", "parts": [part] } } }))
            .await
            .map(drop),
        lease.release_handoff(msg! { "checkpointJson": text }).await.map(drop),
        lease.finish_once(msg! { "name": "a", "valueJson": text }).await.map(drop),
        lease
            .transfer_handoff(
                msg! { "routes": [{ "agent": "clerk" }], "transfer": { "payloadJson": text } },
            )
            .await
            .map(drop),
    ] {
        refused(outcome, InvalidRequest, "that the caller may read");
    }
    refused(lease.get(&file).await, NotFound, "no file");
}

#[tokio::test]
async fn a_reference_must_have_the_files_true_size() {
    let w = World::new().await;
    let file = w.supervisor.put("a", "text").await.unwrap();
    let send = async |fields| w.supervisor.send(fields).await;
    refused(
        send(with_files(&[&File { size: 5, ..file.clone() }])).await,
        InvalidRequest,
        "has 4 bytes, not 5",
    );
}

#[tokio::test]
async fn a_reference_must_be_well_formed() {
    let w = World::new().await;
    let fields = json!({ "payloadJson": r#"{"baton_file":"a.txt"}"# });
    refused(w.supervisor.send(fields).await, InvalidRequest, "as its upload gave it");
}

#[tokio::test]
async fn the_references_of_a_handoff_are_bounded() {
    let w = World::with(&["--max-files", "2"]).await;
    let file = w.supervisor.put("a", "text").await.unwrap();
    refused(w.supervisor.send(with_files(&[&file; 3])).await, LimitExceeded, "max_files");
}

#[tokio::test]
async fn files_pass_through_a_tree_without_a_copy() {
    let w = World::new().await;
    let input = w.supervisor.put("in", "input").await.unwrap();
    let (parent, clerk) = w.family(with_files(&[&input])).await;
    parent.child("a", json!({ "payloadJson": referring_to(&input) })).await.unwrap();
    let child = clerk.take().await;
    assert_eq!(child.lease.get(&input).await.unwrap(), b"input");
    let made = child.lease.put("out", "output").await.unwrap();
    child.give(json!({ "outputJson": referring_to(&made) })).await;
    assert_eq!(parent.lease.get(&made).await.unwrap(), b"output");
    parent.give(json!({ "artifacts": [{ "parts": [file_part(&made)] }] })).await;
    assert_eq!(w.supervisor.get(&made).await.unwrap(), b"output");
    assert_eq!(w.stored_segments().len(), 2);
}

#[tokio::test]
async fn a_reviewer_reads_the_files_of_the_work_under_review() {
    let w = World::new().await;
    let (judge, input) =
        (w.admin.register("judge").await, w.supervisor.put("in", "input").await.unwrap());
    let held = w.begin(json!({ "payloadJson": referring_to(&input), "returnContract": { "reviewer": { "agent": "judge" } } })).await;
    let made = held.lease.put("out", "output").await.unwrap();
    held.give(json!({ "outputJson": referring_to(&made) })).await;
    let review = judge.take().await;
    assert_eq!(
        [review.lease.get(&input).await.unwrap(), review.lease.get(&made).await.unwrap()],
        [&b"input"[..], b"output"]
    );
}

#[tokio::test]
async fn an_answers_file_reaches_the_child_that_asked() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.child("a", json!({})).await.unwrap();
    clerk.take().await.ask("Which scan?").await;
    parent.wait_for(WaitFor::Answer).await;
    let file = w.supervisor.put("scan", "this one").await.unwrap();
    w.supervisor
        .provide_input(
            msg! { "handoffId": parent.id, "questionNumber": 1, "parts": [file_part(&file)] },
        )
        .await
        .unwrap();
    assert_eq!(clerk.take().await.lease.get(&file).await.unwrap(), b"this one");
}

#[tokio::test]
async fn a_redrive_reads_its_predecessors_files() {
    let w = World::new().await;
    let given = w.supervisor.put("in", "given").await.unwrap();
    let first = w.begin(with_files(&[&given])).await;
    let (noted, saved) = (
        first.lease.put("a", "noted").await.unwrap(),
        first.lease.put("b", "saved").await.unwrap(),
    );
    first.report(json!({ "checkpointJson": referring_to(&noted) })).await.unwrap();
    first.save("render", &referring_to(&saved)).await;
    first.give_up().await;
    let second = w.redrive(&first.id).await;
    for (file, bytes) in [(&given, "given"), (&noted, "noted"), (&saved, "saved")] {
        assert_eq!(second.lease.get(file).await.unwrap(), bytes.as_bytes());
    }
    assert_eq!(
        second.give(json!({ "outputJson": referring_to(&saved) })).await,
        HandoffState::Completed
    );
}

#[tokio::test]
async fn a_child_with_a_file_that_was_made_again_is_the_same_child() {
    let w = World::new().await;
    let (first, _) = w.family(json!({})).await;
    let child = first
        .child("a", with_files(&[&first.lease.put("a", "page").await.unwrap()]))
        .await
        .unwrap();
    first.fail("crashed").await;
    let second = w.analyst.take().await;
    let again = second
        .child("a", with_files(&[&second.lease.put("a", "page").await.unwrap()]))
        .await
        .unwrap();
    assert_eq!(again.id, child.id);
}

#[tokio::test]
async fn a_result_with_a_file_can_be_submitted_again() {
    let w = World::new().await;
    let file = w.supervisor.put("a", "text").await.unwrap();
    let held = w.begin(with_files(&[&file])).await;
    for _ in 0..2 {
        let request =
            msg! { "rawText": "done", "files": [file_part(&file)["file"]], "requestId": "r" };
        assert_eq!(
            held.lease.submit_result(request).await.unwrap().state(),
            HandoffState::Completed
        );
    }
}

#[tokio::test]
async fn the_audit_chain_covers_a_files_digest() {
    let w = World::new().await;
    let file = w.supervisor.put("a", "text").await.unwrap();
    let id = w.send(with_files(&[&file])).await;
    w.supervisor.cancel(&id).await.unwrap();
    let keys = w.file("keys", w.cli().run(&["audit", "keys"]).await.ok());
    let verify = async || {
        let export = w.cli().run(&["audit", "export", &id]).await.ok();
        w.cli().run(&["audit", "verify", &w.file("export", export), "--keys", &keys]).await
    };
    verify().await.ok();
    w.replace_stored(&file.sha256, &"0".repeat(64)).await;
    verify().await.fails_with(&id);
}
