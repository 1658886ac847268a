//! Canceling, redriving and dismissing all that a filter finds.

use futures_util::future::join_all;

use crate::support::*;

fn batch(number: &str) -> Value {
    json!({ "metadata": { "labels": { "batch": number } } })
}

async fn run(w: &World, line: &str) -> Ran {
    w.cli().run(&Vec::from_iter(line.split(' '))).await
}

async fn count_in(w: &World, state: &str) -> usize {
    w.admin
        .list(json!({ "states": [format!("HANDOFF_STATE_{state}")], "pageSize": 1000 }))
        .await
        .len()
}

#[tokio::test]
async fn without_yes_it_only_shows_what_it_would_touch() {
    let w = World::new().await;
    let (id, other) = (w.send(batch("7")).await, w.send(batch("8")).await);
    let ran = run(&w, "cancel --label batch=7").await;
    assert!(
        ran.err.contains("would cancel 1") && ran.out.contains(&id) && !ran.out.contains(&other)
    );
    assert_eq!(count_in(&w, "QUEUED").await, 2);
}

#[tokio::test]
async fn one_run_goes_through_every_slice() {
    let w = World::new().await;
    join_all((0..310).map(|number| w.send(batch(if number < 300 { "7" } else { "8" })))).await;
    assert_eq!(run(&w, "cancel --label batch=7 --yes").await.ok().trim(), "canceled 300");
    assert!(run(&w, "cancel --label batch=7 --yes").await.err.contains("nothing to cancel"));
    assert_eq!(count_in(&w, "QUEUED").await, 10);
}

#[tokio::test]
async fn dead_letters_are_redriven_once() {
    let w = World::new().await;
    for _ in 0..3 {
        w.dead_letter(batch("7")).await;
    }
    assert_eq!(
        run(&w, "redrive --label batch=7 --rate 500/s --yes").await.ok().trim(),
        "redriven 3"
    );
    run(&w, "redrive --label batch=7 --yes").await.ok();
    assert_eq!(count_in(&w, "QUEUED").await, 3);
}

#[tokio::test]
async fn a_repeated_slice_leaves_its_own_redrives_alone() {
    let w = World::new().await;
    w.dead_letter(batch("7")).await;
    let mut request: ChangeHandoffsRequest =
        msg! { "action": "BULK_ACTION_REDRIVE", "filter": { "deadLetters": true } };
    let preview = w.admin.change_handoffs(request.clone()).await.unwrap();
    request.confirm = true;
    refused(
        w.admin.change_handoffs(request.clone()).await,
        ErrorReason::InvalidRequest,
        "first_page_token",
    );
    request.filter.as_mut().unwrap().page_token = preview.first_page_token;
    assert_eq!(w.admin.change_handoffs(request.clone()).await.unwrap().handoffs.len(), 1);
    w.analyst.take().await.give_up().await;
    assert_eq!(w.admin.change_handoffs(request).await.unwrap().handoffs, []);
}

#[tokio::test]
async fn a_slow_rate_makes_small_slices() {
    let w = World::new().await;
    join_all((0..5).map(|_| w.send(batch("7")))).await;
    let request = msg! { "action": "BULK_ACTION_CANCEL", "filter": { "agent": "analyst" }, "confirm": true, "rate": { "count": 2, "period": "1s" } };
    assert_eq!(w.admin.change_handoffs(request).await.unwrap().handoffs.len(), 2);
}

#[tokio::test]
async fn what_was_dismissed_is_redriven_only_when_that_is_asked_for() {
    let w = World::new().await;
    let id = w.dead_letter(batch("7")).await;
    assert_eq!(run(&w, "dismiss --label batch=7 --yes").await.ok().trim(), "dismissed 1");
    run(&w, &format!("redrive {id}")).await.fails_with("it was dismissed");
    assert_eq!(run(&w, "redrive --label batch=7 --state failed --yes").await.ok(), "");
    assert_eq!(
        run(&w, "redrive --dead-letters --include-dismissed --yes").await.ok().trim(),
        "redriven 1"
    );
}

#[tokio::test]
async fn a_dismissed_child_runs_again_only_if_its_parents_redrive_asks_for_that() {
    for include_dismissed in [false, true] {
        let w = World::new().await;
        let (parent, clerk) = w.family(json!({})).await;
        let child = parent.child("a", json!({})).await.unwrap();
        clerk.take().await.give_up().await;
        parent.give_up().await;
        w.admin.dismiss_handoff(msg! { "handoffId": child.id }).await.unwrap();
        w.admin
            .redrive_handoff(msg! { "handoffId": parent.id, "includeDismissed": include_dismissed })
            .await
            .unwrap();
        let again = w.analyst.take().await.child("a", json!({})).await.unwrap();
        assert_eq!(again.id != child.id, include_dismissed);
    }
}

#[tokio::test]
async fn a_child_is_left_to_an_ancestor_that_the_filter_finds_too() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.child("a", json!({})).await.unwrap();
    clerk.take().await.give_up().await;
    parent.give_up().await;
    assert_eq!(run(&w, "redrive --dead-letters --yes").await.ok().trim(), "redriven 1");
    assert_eq!(w.analyst.take().await.handoff.redrive_of, parent.id);
}

#[tokio::test]
async fn an_agent_changes_only_what_it_has_sent() {
    let w = World::new().await;
    let observer =
        w.admin.with_role("observer", json!({ "rights": ["RIGHT_OBSERVE", "RIGHT_START"] })).await;
    let (own, _others) = (observer.send(batch("7")).await.unwrap(), w.send(batch("7")).await);
    run(&w, "cancel --as observer --label batch=7 --yes").await.ok();
    assert_eq!(w.admin.list(json!({ "states": ["HANDOFF_STATE_CANCELED"] })).await, [own.id]);
}

#[tokio::test]
async fn the_rest_go_on_past_one_that_is_refused() {
    let w = World::new().await;
    let blocked = w.dead_letter(json!({ "task": { "id": "t" } })).await;
    w.dead_letter(json!({})).await;
    w.send(json!({ "task": { "id": "t" } })).await;
    let ran = run(&w, "redrive --dead-letters --yes").await;
    assert_eq!((ran.code, ran.out.trim()), (Some(1), "redriven 1"));
    assert!(ran.err.starts_with(&blocked));
}

#[tokio::test]
async fn the_log_has_the_action_without_the_filters_values() {
    let w = World::new().await;
    w.send(json!({ "task": { "goal": "Refund Ana" } })).await;
    w.cli().run(&["cancel", "--search", "ana", "--yes"]).await.ok();
    assert!(w.administered().await.contains("cancel 1 in bulk, by search\""));
}

#[tokio::test]
async fn bad_input_changes_nothing() {
    let w = World::new().await;
    w.send(batch("7")).await;
    for (line, cause) in [
        ("cancel --yes", "or a filter"),
        ("cancel --sender= --state queued --yes", "it is empty"),
        ("cancel --label batch=7 --rate 1/h --yes", "from 6 a minute"),
        ("cancel --label batch=7 --rate 20000/s --yes", "from 6 a minute"),
        ("cancel --since 2020-01-01T00:00 --yes", "with its zone"),
    ] {
        let ran = run(&w, line).await;
        assert!(ran.code != Some(0) && ran.err.contains(cause), "{line}: {}", ran.err);
    }
    let unfiltered =
        msg! { "action": "BULK_ACTION_CANCEL", "filter": { "pageSize": 5 }, "confirm": true };
    refused(
        w.admin.change_handoffs(unfiltered).await,
        ErrorReason::InvalidRequest,
        "needs a condition",
    );
    assert_eq!(count_in(&w, "QUEUED").await, 1);
}

#[tokio::test]
async fn a_second_run_leaves_the_child_of_a_redriven_parent_alone() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.child("pay", at_most_once()).await.unwrap();
    clerk.take().await.fail("it may have been paid").await;
    parent.give_up().await;
    run(&w, "redrive --dead-letters --yes").await.ok();
    assert!(run(&w, "redrive --dead-letters --yes").await.err.contains("nothing to redrive"));
}

#[tokio::test]
async fn its_tokens_say_nothing_of_what_the_caller_may_not_see() {
    let w = World::new().await;
    let observer = w
        .admin
        .with_role(
            "observer",
            json!({ "rights": ["RIGHT_OBSERVE"], "clearance": "CLASSIFICATION_PUBLIC" }),
        )
        .await;
    w.send(json!({ "task": { "goal": "Merger" }, "policy": { "classification": "CLASSIFICATION_INTERNAL" } })).await;
    let preview = async |word| {
        observer
            .change_handoffs(msg! { "action": "BULK_ACTION_CANCEL", "filter": { "search": word } })
            .await
            .unwrap()
    };
    assert_eq!(preview("merger").await, preview("absent").await);
}
