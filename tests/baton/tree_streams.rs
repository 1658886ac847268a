//! Streamed text, and one stream for a whole tree.

use std::pin::pin;

use EventReason::*;
use futures_util::TryStreamExt;

use crate::support::*;

async fn tree(client: &Client, id: &str, cursor: &str) -> Vec<StreamTreeResponse> {
    soon(client.stream_tree(msg! { "handoffId": id, "afterCursor": cursor }).try_collect())
        .await
        .unwrap()
}

fn events(responses: &[StreamTreeResponse]) -> Vec<HandoffEvent> {
    responses.iter().map(|response| response.event.clone().unwrap()).collect()
}

/// A root, a child and a grandchild that write in turn, and complete.
async fn three_generations(w: &World) -> [String; 3] {
    let (root, clerk) = w.family(json!({})).await;
    root.child("a", json!({})).await.unwrap();
    let child = clerk.take().await;
    child.child("b", json!({})).await.unwrap();
    let grandchild = clerk.take().await;
    for (held, text) in
        [(&child, "1"), (&root, "2"), (&grandchild, "3"), (&root, "4"), (&child, "5")]
    {
        held.report(json!({ "text": text })).await.unwrap();
    }
    for held in [&grandchild, &child, &root] {
        held.submit("done").await.unwrap();
    }
    [root.id, child.id, grandchild.id]
}

#[tokio::test]
async fn text_starts_anew_with_each_run_of_the_work() {
    let w = World::new().await;
    let first = w.begin(with_schema()).await;
    let write = async |held: &Held, text| _ = held.report(json!({ "text": text })).await.unwrap();
    write(&first, "a").await;
    write(&first, "b").await;
    first.submit("no JSON").await.unwrap();
    write(&first, "repaired").await;
    first.wait_for(WaitFor::Unspecified).await;
    let resumed = w.analyst.take().await;
    write(&resumed, "resumed").await;
    resumed.give_up().await;
    let contents = w.admin.history(&first.id).await.into_iter().filter_map(|event| event.content);
    let pieces: Vec<_> =
        contents.filter(|it| !it.text.is_empty()).map(|it| (it.text, it.starts_text)).collect();
    assert_eq!(
        json!(pieces),
        json!([["a", true], ["b", false], ["repaired", true], ["resumed", true]])
    );
}

#[tokio::test]
async fn a_trees_stream_has_every_event_in_the_order_in_which_they_happened() {
    let w = World::new().await;
    let ids = three_generations(&w).await;
    let all = events(&tree(&w.supervisor, &ids[0], "").await);
    assert_eq!(
        all.iter().flat_map(|event| &event.content).map(|it| it.text.as_str()).collect::<String>(),
        "12345"
    );
    for id in &ids {
        assert_eq!(
            all.iter().filter(|event| event.handoff_id == *id).cloned().collect::<Vec<_>>(),
            w.admin.history(id).await
        );
    }
}

#[tokio::test]
async fn every_cursor_resumes_without_gap_or_repeat() {
    let w = World::new().await;
    for top in &three_generations(&w).await[..2] {
        let all = tree(&w.supervisor, top, "").await;
        for (index, response) in all.iter().enumerate() {
            assert_eq!(tree(&w.supervisor, top, &response.cursor).await, all[index + 1..]);
        }
    }
}

#[tokio::test]
async fn a_childs_stream_has_only_its_own_part_of_the_tree() {
    let w = World::new().await;
    let [root, child, _] = three_generations(&w).await;
    let mut below = events(&tree(&w.supervisor, &root, "").await);
    below.retain(|event| event.handoff_id != root);
    assert_eq!(events(&tree(&w.supervisor, &child, "").await), below);
}

#[tokio::test]
async fn a_live_stream_goes_on_through_a_restart_until_a_wide_tree_has_ended() {
    let mut w = World::new().await;
    let (root, _) = w.family(json!({})).await;
    let mut live = pin!(w.supervisor.stream_tree(msg! { "handoffId": root.id }));
    let mut seen = vec![soon(live.try_next()).await.unwrap().unwrap()];
    let keys: Vec<_> = (0..300).map(|key| key.to_string()).collect();
    futures_util::future::try_join_all(keys.iter().map(|key| root.child(key, json!({}))))
        .await
        .unwrap();
    w.stop().await;
    w.start_again().await;
    let (rest, _) = tokio::join!(soon(live.try_collect::<Vec<_>>()), w.supervisor.cancel(&root.id));
    seen.extend(rest.unwrap());
    assert_eq!(
        reasons(&events(&seen)).iter().filter(|reason| **reason == ParentEnded).count(),
        300
    );
    assert_eq!(seen, tree(&w.supervisor, &root.id, "").await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_replica_streams_what_children_write_on_others() {
    let w = World::new().await;
    let ((root, clerk), (_server, other)) = (w.family(json!({})).await, w.replica(&[]).await);
    let mut writers = Vec::new();
    for (key, client) in [("a", clerk), ("b", other.acting_as("clerk").unwrap())] {
        root.child(key, json!({})).await.unwrap();
        writers.push(client.take().await);
    }
    let write = async |held: &Held| {
        for _ in 0..50 {
            held.report(json!({ "text": "a" })).await.unwrap();
        }
    };
    let writing = async {
        tokio::join!(write(&writers[0]), write(&writers[1]));
        root.submit("done").await.unwrap();
    };
    let (seen, ()) = tokio::join!(tree(&other, &root.id, ""), writing);
    assert_eq!(reasons(&events(&seen)).iter().filter(|reason| **reason == Progress).count(), 100);
}

#[tokio::test]
async fn a_descendant_that_the_caller_may_not_see_is_left_out() {
    let w = World::new().await;
    let observer = w.admin.with_role("observer", json!({ "rights": ["RIGHT_OBSERVE"] })).await;
    w.admin.with_role("clerk", json!({ "clearance": "CLASSIFICATION_RESTRICTED" })).await;
    let root = w.begin(json!({})).await;
    root.child("a", json!({ "policy": { "classification": "CLASSIFICATION_RESTRICTED" } }))
        .await
        .unwrap();
    root.submit("done").await.unwrap();
    assert_eq!(events(&tree(&observer, &root.id, "").await), w.admin.history(&root.id).await);
}

#[tokio::test]
async fn a_cursor_from_elsewhere_is_refused() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    for cursor in ["2.0", "1.1", "1", "a.b", "1.-1"] {
        let request = msg! { "handoffId": id, "afterCursor": cursor };
        refused(
            pin!(w.supervisor.stream_tree(request)).try_next().await,
            ErrorReason::InvalidRequest,
            "after_cursor",
        );
    }
}

#[tokio::test]
async fn the_command_line_watches_a_tree_from_a_cursor() {
    let w = World::new().await;
    let ids = three_generations(&w).await;
    let all = w.cli().run(&["watch", "--tree", &ids[0]]).await.ok();
    assert!(ids.iter().all(|id| all.contains(id)), "{all}");
    let (first, rest) = all.split_once('\n').unwrap();
    let cursor = first.split_whitespace().next().unwrap();
    assert_eq!(w.cli().run(&["watch", "--tree", &ids[0], "--after", cursor]).await.ok(), rest);
}
