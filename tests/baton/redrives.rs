//! A redrive resumes: what was finished is kept, at any depth.

use crate::support::*;

const DAY: u64 = 24 * 3600;

fn to(agent: &str) -> Value {
    json!({ "route": { "agent": agent } })
}

async fn until_removed(w: &World, id: &str) {
    let is_gone = |error: baton::Error| error.reason() == ErrorReason::NotFound;
    until(async || w.admin.status(id).await.is_err_and(is_gone)).await;
}

#[tokio::test]
async fn finished_work_is_kept_at_any_depth_over_several_redrives() {
    let w = World::new().await;
    let ((mut parent, clerk), typist) =
        (w.family(json!({ "task": { "id": "t" } })).await, w.admin.register("typist").await);
    let on_task = || json!({ "task": { "id": "t" } });
    parent.save("plan", "1").await;
    let done = parent.child("done", json!({})).await.unwrap().id;
    clerk.take().await.submit("paid").await.unwrap();
    parent.child("cut off", on_task()).await.unwrap();
    let child = clerk.take().await;
    child.save("notes", "2").await;
    let grandchild = child.child("page", to("typist")).await.unwrap().id;
    typist.take().await.submit("typed").await.unwrap();

    for _ in 0..3 {
        parent.give_up().await;
        parent = w.redrive(&parent.id).await;
        assert_eq!(parent.once("plan").await.unwrap(), "1");
        assert_eq!(parent.child("done", json!({})).await.unwrap().id, done);
        assert_eq!(output(&parent.lease.status(&done).await.unwrap()), "paid");
        assert_eq!(parent.child("cut off", on_task()).await.unwrap().parent_id, parent.id);
        let child = clerk.take().await;
        assert_eq!(child.once("notes").await.unwrap(), "2");
        assert_eq!(child.child("page", to("typist")).await.unwrap().id, grandchild);
        assert_eq!(child.handoff.lineage.len(), 1);
    }
}

#[tokio::test]
async fn a_fresh_redrive_keeps_nothing() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.save("plan", "1").await;
    parent.report(json!({ "checkpointJson": "7" })).await.unwrap();
    let done = parent.child("a", json!({})).await.unwrap().id;
    clerk.take().await.submit("ok").await.unwrap();
    parent.give_up().await;
    w.cli().run(&["redrive", &parent.id, "--fresh"]).await.ok();
    let parent = w.analyst.take().await;
    assert_eq!(
        (parent.once("plan").await.unwrap().as_str(), parent.handoff.checkpoint_json.as_str()),
        ("", "")
    );
    assert_ne!(parent.child("a", json!({})).await.unwrap().id, done);
    refused(parent.lease.status(&done).await, ErrorReason::NotFound, "no handoff");
}

#[tokio::test]
async fn an_at_most_once_child_that_began_runs_again_only_by_its_own_redrive() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    let payment = parent.child("pay", at_most_once()).await.unwrap().id;
    clerk.take().await;
    parent.give_up().await;
    let parent = w.redrive(&parent.id).await;
    let kept = parent.child("pay", at_most_once()).await.unwrap();
    assert_eq!((&kept.id, kept.state()), (&payment, HandoffState::Canceled));
    parent.give_up().await;

    let redrive = || msg! { "handoffId": payment };
    refused(
        w.analyst.redrive_handoff(redrive()).await,
        ErrorReason::PermissionDenied,
        "first sender",
    );
    w.supervisor.redrive_handoff(redrive()).await.unwrap();
    let second = clerk.take().await;
    let early = w.supervisor.redrive_handoff(msg! { "handoffId": parent.id }).await;
    refused(early, ErrorReason::WrongState, "must end first");
    second.pay(5).await;
    second.submit("paid").await.unwrap();
    let parent = w.redrive(&parent.id).await;
    assert_eq!(output(&parent.child("pay", at_most_once()).await.unwrap()), "paid");
    assert_eq!(run_cost(&parent.handoff), 5);
    parent.submit("done").await.unwrap();
    let counted = w.admin.get_statistics(msg! {}).await.unwrap().total.unwrap();
    assert_eq!(counted.run_cost_micros, 5);
}

#[tokio::test]
async fn an_at_most_once_child_that_never_began_runs_with_its_parents_redrive() {
    let w = World::new().await;
    let (parent, _) = w.family(json!({})).await;
    parent.child("pay", at_most_once()).await.unwrap();
    parent.give_up().await;
    let again = w.redrive(&parent.id).await.child("pay", at_most_once()).await.unwrap();
    assert_eq!(again.state(), HandoffState::Queued);
}

#[tokio::test]
async fn a_child_that_outlives_its_parent_ends_with_the_nearest_live_ancestor() {
    let w = World::new().await;
    let ((root, clerk), typist) = (w.family(json!({})).await, w.admin.register("typist").await);
    root.child("a", json!({})).await.unwrap();
    let parent = clerk.take().await;
    let payment = parent.child("pay", and(at_most_once(), to("typist"))).await.unwrap().id;
    typist.take().await.fail("the bank is down").await;
    parent.give_up().await;
    let again =
        root.lease.redrive_handoff(msg! { "handoffId": payment }).await.unwrap().handoff.unwrap();
    w.supervisor.cancel(&root.id).await.unwrap();
    assert_eq!(w.status(&again.id).await.reason(), EventReason::ParentEnded);
}

#[tokio::test]
async fn a_child_of_an_ended_tree_asks_for_the_end_users_token() {
    let w = World::new().await;
    let clerk = w.admin.register("clerk").await;
    w.supervisor
        .send_handoff(msg! { "envelope": envelope(json!({})), "userToken": "first-token" })
        .await
        .unwrap();
    let parent = w.analyst.take().await;
    let child = parent.child("a", json!({})).await.unwrap().id;
    parent.give_up().await;
    let again =
        w.supervisor.redrive_handoff(msg! { "handoffId": child }).await.unwrap().handoff.unwrap();
    assert_eq!(again.reason(), EventReason::UserTokenExpired);
    let answer = msg! { "handoffId": again.id, "questionNumber": again.open_question, "userToken": "second-token" };
    w.supervisor.provide_input(answer).await.unwrap();
    assert_eq!(clerk.take().await.delivery.lease.unwrap().user_token, "second-token");
}

#[tokio::test]
async fn every_way_to_the_result_follows_to_the_newest() {
    let w = World::new().await;
    let send = || {
        w.supervisor.send_handoff(msg! { "envelope": envelope(json!({})), "idempotencyKey": "k" })
    };
    let first = send().await.unwrap().handoff.unwrap().id;
    w.analyst.take().await.give_up().await;
    let second = w.redrive(&first).await;
    second.give_up().await;
    let newest = w.redrive(&second.id).await;
    newest.submit("done").await.unwrap();
    let waited = w.supervisor.wait_for_handoffs(msg! { "handoffIds": [first] }).await.unwrap();
    let found = [
        send().await.unwrap().handoff.unwrap().id,
        w.ready(&first).await.id,
        waited.handoffs[0].id.clone(),
        waited.redriven_as[&first].clone(),
        w.supervisor.list(json!({ "idempotencyKey": "k" })).await.concat(),
    ];
    assert_eq!(found, [newest.id.as_str(); 5]);
    assert_eq!(w.status(&first).await.state(), HandoffState::Failed);
}

#[tokio::test]
async fn lineage_does_not_grow_with_each_redrive() {
    let w = World::new().await;
    let mut held = w.begin(json!({})).await;
    for _ in 0..3 {
        held.give(json!({ "status": "RESULT_STATUS_PARTIAL", "summary": "some" })).await;
        held = w.redrive(&held.id).await;
    }
    assert_eq!(held.handoff.lineage.len(), 1);
}

#[tokio::test]
async fn retention_keeps_finished_work_for_as_long_as_a_redrive_may_need_it() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.save("plan", "1").await;
    let done = parent.child("a", json!({})).await.unwrap().id;
    clerk.take().await.submit("ok").await.unwrap();
    parent.give_up().await;
    let second = w.redrive(&parent.id).await;
    second.give_up().await;
    let other = w.begin(json!({})).await;
    other.submit("unrelated").await.unwrap();
    w.clock.advance(seconds(40 * DAY));
    until_removed(&w, &other.id).await;

    let third = w.redrive(&second.id).await;
    assert_eq!(third.once("plan").await.unwrap(), "1");
    assert_eq!(third.child("a", json!({})).await.unwrap().id, done);
    third.submit("done").await.unwrap();
    w.clock.advance(seconds(40 * DAY));
    let left = "SELECT (SELECT COUNT(*) FROM handoffs) + (SELECT COUNT(*) FROM onces)";
    until(async || w.count(left).await == 0).await;
}

#[tokio::test]
async fn erasure_takes_the_saved_results_once_the_newest_redrive_has_ended() {
    let w = World::new().await;
    let first = w.begin(json!({})).await;
    first.save("address-of-ana", r#""12 Secret Street""#).await;
    first.give_up().await;
    let second = w.redrive(&first.id).await;
    let erase = || w.admin.erase_handoffs(msg! { "handoffId": first.id });
    assert_eq!(erase().await.unwrap(), msg! { "stillLive": 1 });
    assert!(second.once("address-of-ana").await.unwrap().contains("Secret"));
    second.submit("done").await.unwrap();
    assert_eq!(erase().await.unwrap().erased, 2);
    let stored = w.stored_text().await;
    assert!(!stored.contains("Secret Street") && !stored.contains("address-of-ana"));
}

#[tokio::test]
async fn erasure_by_label_still_finds_a_child_that_outlived_its_root() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({ "metadata": { "labels": { "customer": "42" } } })).await;
    let payment = parent.child("pay", at_most_once()).await.unwrap().id;
    parent.give_up().await;
    w.supervisor.redrive_handoff(msg! { "handoffId": payment }).await.unwrap();
    let erase = || w.admin.erase_handoffs(msg! { "labels": { "customer": "42" } });
    assert_eq!(erase().await.unwrap(), msg! { "stillLive": 1 });
    clerk.take().await.submit("paid").await.unwrap();
    assert_eq!(erase().await.unwrap(), msg! { "erased": 3 });
}

/// A root that is held, whose child has ended as `end` says, over a grandchild that was sent `fields`.
async fn three_levels(
    w: &World,
    fields: Value,
    end: impl AsyncFnOnce(Held, Held),
) -> (Held, Client, String) {
    let ((root, clerk), typist) = (w.family(json!({})).await, w.admin.register("typist").await);
    root.child("a", json!({})).await.unwrap();
    let parent = clerk.take().await;
    let grandchild = parent.child("b", and(fields, to("typist"))).await.unwrap().id;
    end(parent, typist.take().await).await;
    (root, clerk, grandchild)
}

#[tokio::test]
async fn a_grandchild_of_a_redriven_root_waits_for_its_parents_redrive() {
    let w = World::new().await;
    let (root, _, grandchild) =
        three_levels(&w, at_most_once(), async |parent, _| parent.give_up().await).await;
    root.give_up().await;
    w.redrive(&root.id).await;
    let early = w.admin.redrive_handoff(msg! { "handoffId": grandchild }).await;
    refused(early, ErrorReason::WrongState, "first");
}

#[tokio::test]
async fn a_completed_grandchild_stays_hidden_from_the_roots_holder() {
    let w = World::new().await;
    let (root, _, grandchild) = three_levels(&w, json!({}), async |parent, child| {
        child.submit("a salary").await.unwrap();
        parent.submit("done").await.unwrap();
    })
    .await;
    refused(root.lease.status(&grandchild).await, ErrorReason::NotFound, "no handoff");
}

#[tokio::test]
async fn a_failed_child_whose_task_another_has_done_is_given_as_it_is() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    let once = || json!({ "task": { "id": "t" }, "delivery": { "retry": { "maxAttempts": 1 } } });
    let failed = parent.child("a", once()).await.unwrap().id;
    clerk.take().await.fail("broken").await;
    parent.child("b", once()).await.unwrap();
    clerk.take().await.submit("done").await.unwrap();
    parent.fail("later").await;
    assert_eq!(w.analyst.take().await.child("a", once()).await.unwrap().id, failed);
}

#[tokio::test]
async fn a_next_attempt_overrules_no_refusal_further_down() {
    let w = World::new().await;
    let (root, clerk, grandchild) = three_levels(&w, json!({}), async |parent, child| {
        child.give_up().await;
        parent.fail("its child failed").await;
    })
    .await;
    while !w.status(&w.status(&grandchild).await.parent_id).await.is_final {
        clerk.take().await.fail("its child failed").await;
    }
    root.fail("its child failed").await;
    w.analyst.take().await.child("a", json!({})).await.unwrap();
    assert_eq!(clerk.take().await.child("b", to("typist")).await.unwrap().id, grandchild);
}

#[tokio::test]
async fn retention_keeps_a_redrive_for_as_long_as_the_tree_before_it() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    let dead_letter = parent.child("a", json!({})).await.unwrap().id;
    clerk.take().await.give_up().await;
    parent.give_up().await;
    w.redrive(&parent.id).await.submit("done").await.unwrap();
    let other = w.begin(json!({})).await;
    other.submit("unrelated").await.unwrap();
    w.clock.advance(seconds(40 * DAY));
    until_removed(&w, &other.id).await;
    assert_eq!(output(&w.ready(&parent.id).await), "done");

    w.admin.dismiss_handoff(msg! { "handoffId": dead_letter }).await.unwrap();
    w.clock.advance(seconds(3600));
    until(async || w.count("SELECT COUNT(*) FROM handoffs").await == 0).await;
}

#[tokio::test]
async fn a_child_that_is_redriven_while_its_tree_is_ending_goes_on() {
    let w = World::new().await;
    let (parent, _clerk) = w.family(json!({})).await;
    let child = parent.child("first", json!({})).await.unwrap().id;
    parent.lease.cancel(&child).await.unwrap();
    let send = async |number: u32| parent.child(&number.to_string(), json!({})).await.unwrap();
    futures_util::future::join_all((0..600).map(send)).await;
    w.supervisor.cancel(&parent.id).await.unwrap();
    let again = w.supervisor.redrive_handoff(msg! { "handoffId": child }).await.unwrap();
    assert_eq!(again.handoff.unwrap().state(), HandoffState::Queued);
}
