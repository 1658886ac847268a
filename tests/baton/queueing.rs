//! Who gets what, and when.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn the_oldest_of_the_highest_priority_goes_first() {
    let w = World::new().await;
    let mut ids = Vec::new();
    for priority in ["LOW", "NORMAL", "CRITICAL", "NORMAL", "HIGH"] {
        ids.push(
            w.send(json!({ "metadata": { "priority": format!("PRIORITY_{priority}") } })).await,
        );
    }
    for index in [2, 4, 1, 3, 0] {
        assert_eq!(w.analyst.take().await.id, ids[index]);
    }
}

#[tokio::test]
async fn senders_take_turns_however_long_the_queue() {
    let w = World::new().await;
    let quiet = w.admin.register("zoe").await;
    join_all((0..150).map(|_| w.send(json!({})))).await;
    let id = quiet.send(json!({})).await.unwrap().id;
    assert!([w.analyst.take().await.id, w.analyst.take().await.id].contains(&id));
}

#[tokio::test]
async fn each_handoff_goes_to_one_of_many_receivers() {
    let w = World::new().await;
    let (taken, sent) = tokio::join!(
        join_all((0..200).map(|_| w.analyst.take())),
        join_all((0..200).map(|_| w.send(json!({}))))
    );
    let mut taken: Vec<_> = taken.into_iter().map(|held| held.id).collect();
    let mut sent = sent;
    taken.sort();
    sent.sort();
    assert_eq!(taken, sent);
}

#[tokio::test]
async fn work_that_cannot_be_taken_yet_blocks_nothing_behind_it() {
    let w = World::new().await;
    let later = (jiff::Timestamp::now() + seconds(3600)).to_string();
    let fields =
        json!({ "task": { "earliestStart": later }, "metadata": { "priority": "PRIORITY_HIGH" } });
    join_all((0..300).map(|_| w.send(fields.clone()))).await;
    let id = w.send(json!({})).await;
    assert_eq!(w.analyst.receive(json!({})).await.unwrap().id, id);
    assert!(w.analyst.receive(json!({})).await.is_none());
    w.clock.advance(seconds(3600));
    assert_eq!(w.analyst.take().await.handoff.priority(), Priority::High);
}

/// An attempt that has failed, and whose retry is years away.
async fn backing_off(w: &World) -> Held {
    let held = w.begin(json!({ "task": { "timeout": "999999999s" }, "delivery": { "retry": { "initialBackoff": "99999999s" } } })).await;
    held.fail("later").await;
    held
}

#[tokio::test]
async fn a_backoff_frees_the_receiver() {
    let w = World::new().await;
    backing_off(&w).await;
    w.begin(json!({})).await.submit("the receiver is free").await.unwrap();
}

#[tokio::test]
async fn a_backoff_outlives_a_restart() {
    let mut w = World::new().await;
    let held = backing_off(&w).await;
    w.stop().await;
    w.start_again().await;
    assert!(w.analyst.receive(json!({})).await.is_none());
    w.clock.advance(seconds(99_999_999));
    assert_eq!(w.analyst.take().await.id, held.id);
}

#[tokio::test]
async fn a_receiver_can_name_its_handoff() {
    let w = World::new().await;
    w.send(json!({})).await;
    let id = w.send(json!({})).await;
    assert_eq!(w.analyst.receive(json!({ "handoffId": id })).await.unwrap().id, id);
    refused(
        w.analyst.receive_handoff(msg! { "handoffId": id }).await,
        ErrorReason::WrongState,
        "offered",
    );
}

#[tokio::test]
async fn work_for_a_poll_whose_client_has_left_goes_to_the_next_at_no_cost() {
    let w = World::new().await;
    for _ in 0..20 {
        // The barrier is answered after the poll has reached the server on the same connection.
        tokio::select! {
            biased;
            _ = w.analyst.receive(json!({ "wait": "60s", "accept": true })) => panic!("there was no work"),
            _ = w.analyst.receive(json!({})) => {}
        }
        w.analyst.receive(json!({})).await;
        let held = w.begin(json!({ "delivery": { "retry": { "maxAttempts": 1 } } })).await;
        assert_eq!(held.handoff.attempt, 1);
        held.submit("done").await.unwrap();
    }
}

/// Handoffs that differ in conversation, label, agent and state, the oldest first.
async fn seven_handoffs(w: &World) -> Vec<String> {
    w.admin.register("writer").await;
    let mut ids = Vec::new();
    for index in 0..7 {
        let metadata = json!({ "conversationId": format!("c{}", index % 2), "labels": { "third": (index % 3).to_string() } });
        ids.push(w.send(json!({ "metadata": metadata, "route": { "agent": if index == 6 { "writer" } else { "analyst" } } })).await);
    }
    w.supervisor.cancel(&ids[2]).await.unwrap();
    ids
}

#[tokio::test]
async fn a_list_has_only_what_its_filter_finds() {
    let w = World::new().await;
    let ids = seven_handoffs(&w).await;
    for (filter, expected) in [
        (json!({ "conversationId": "c1" }), vec![5, 3, 1]),
        (json!({ "conversationId": "c0", "labels": { "third": "0" } }), vec![6, 0]),
        (json!({ "states": ["HANDOFF_STATE_CANCELED"] }), vec![2]),
        (json!({ "agent": "writer" }), vec![6]),
        (json!({ "idempotencyKey": w.status(&ids[4]).await.idempotency_key }), vec![4]),
    ] {
        assert_eq!(
            w.supervisor.list(filter).await,
            expected.into_iter().map(|i| ids[i].clone()).collect::<Vec<_>>()
        );
    }
}

#[tokio::test]
async fn the_pages_of_a_list_have_each_handoff_once() {
    let w = World::new().await;
    let ids = seven_handoffs(&w).await;
    let (mut seen, mut token) = (Vec::new(), String::new());
    for _ in 0..3 {
        let page =
            w.supervisor.list_handoffs(msg! { "pageSize": 3, "pageToken": token }).await.unwrap();
        seen.extend(page.handoffs.into_iter().map(|handoff| handoff.id));
        token = page.next_page_token;
    }
    seen.reverse();
    assert_eq!((seen, token.as_str()), (ids, ""));
}

#[tokio::test]
async fn waits_return_what_is_ready_within_the_size_of_a_response() {
    let w = World::new().await;
    let idle = w.send(json!({ "task": { "earliestStart": (jiff::Timestamp::now() + seconds(3600)).to_string() } })).await;
    let held = w.begin(json!({})).await;
    let wait =
        w.supervisor.wait_for_handoffs(msg! { "handoffIds": [idle, held.id], "wait": "60s" });
    let (ready, _) = tokio::join!(wait, held.submit("done"));
    assert_eq!(ready.unwrap().handoffs.iter().map(output).collect::<Vec<_>>(), ["done"]);

    let mut ids = Vec::new();
    for _ in 0..5 {
        let held = w.begin(json!({})).await;
        held.submit(&"x".repeat(1_000_000)).await.unwrap();
        ids.push(held.id);
    }
    let mut generated = handoff_service_client::HandoffServiceClient::new(w.channel().await);
    let response = generated
        .wait_for_handoffs(w.request::<WaitForHandoffsRequest>(msg! { "handoffIds": ids }))
        .await;
    assert_eq!(response.unwrap().into_inner().handoffs.len(), 4);
}

#[tokio::test]
async fn a_long_queue_serves_every_receiver_past_its_top_priority() {
    let w = World::new().await;
    let priority = |index| if index < 5 { "PRIORITY_HIGH" } else { "PRIORITY_LOW" };
    join_all((0..200).map(|index| w.send(json!({ "metadata": { "priority": priority(index) } }))))
        .await;
    assert!(
        join_all((0..40).map(|_| w.analyst.receive(json!({})))).await.iter().all(Option::is_some)
    );
}

#[tokio::test]
async fn releases_that_bring_nothing_back_off() {
    let w = World::new().await;
    w.send(json!({})).await;
    let mut releases = 0;
    while let Some(held) = w.analyst.receive(json!({ "accept": true })).await {
        held.lease.release_handoff(msg! {}).await.unwrap();
        releases += 1;
        assert!(releases < 20);
    }
    assert!(releases > 3);
}

#[tokio::test]
async fn a_list_finds_rare_matches_far_apart_in_common_labels() {
    let w = World::new().await;
    let labelled = |a: bool, b: bool| json!({ "metadata": { "labels": { "a": a.to_string(), "b": b.to_string() } } });
    let mut both = Vec::new();
    for _ in 0..3 {
        both.insert(0, w.send(labelled(true, true)).await);
        futures_util::future::join_all(
            (0..280).map(|number| w.send(labelled(number % 2 == 0, number % 2 == 1))),
        )
        .await;
    }
    let filter = json!({ "labels": { "a": "true", "b": "true" }, "states": ["HANDOFF_STATE_QUEUED", "HANDOFF_STATE_FAILED"] });
    assert_eq!(w.admin.list(filter).await, both);
}

/// The order that one agent's work had when each agent had a queue of its own: by priority, and
/// within that the senders in turn, each with its oldest.
fn in_order(mut waiting: Vec<(u32, String, String)>) -> Vec<String> {
    let (mut order, mut last_sender) = (Vec::new(), String::new());
    while let Some(next) = waiting
        .iter()
        .min_by_key(|(priority, sender, id)| (4 - priority, *sender <= last_sender, sender, id))
        .cloned()
    {
        waiting.retain(|other| *other != next);
        last_sender = next.1;
        order.push(next.2);
    }
    order
}

#[tokio::test]
async fn an_agent_takes_from_all_its_queues_in_one_order() {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    // Short queues are read whole, and long ones only at their fronts. Within one batch,
    // each priority starts from the same sender, so those that receive together get only one.
    for (count, receivers) in [(40, 1), (240, 1), (240, 8)] {
        let w = World::new().await;
        w.admin
            .put_role(msg! { "role": { "name": "reader", "tools": { "values": ["read"] } } })
            .await
            .unwrap();
        w.admin.register_as(json!({ "name": "other", "capabilities": ["a", "b"] })).await;
        let agent = w
            .admin
            .register_as(json!({ "name": "own", "capabilities": ["a", "b"], "role": "reader" }))
            .await;
        let senders = [
            w.admin.register("s0").await,
            w.admin.register("s1").await,
            w.admin.register("s2").await,
        ];
        let (mut random, mut waiting) = (StdRng::seed_from_u64(count), Vec::new());
        for _ in 0..count {
            let (kind, priority, sender) = (
                random.random_range(0..5),
                random.random_range(1..=if receivers == 1 { 4 } else { 1 }),
                random.random_range(0..3),
            );
            let needs_more = json!({ "task": { "requiredTools": ["write"] }, "policy": { "allowedTools": { "values": ["write"] } } });
            let kinds = [
                json!({ "route": { "agent": "own" } }),
                to_any("a"),
                to_any("b"),
                json!({ "route": { "agent": "", "capabilities": ["a", "b"] } }),
                and(to_any("a"), needs_more),
            ];
            let fields = and(kinds[kind].clone(), json!({ "metadata": { "priority": priority } }));
            let sent = senders[sender]
                .send_handoff(msg! { "envelope": envelope(fields) })
                .await
                .unwrap()
                .handoff
                .unwrap();
            waiting.extend((kind < 4).then_some((priority, sent.sender, sent.id)));
        }
        for expected in in_order(waiting).chunks(receivers) {
            let taken = futures_util::future::join_all(expected.iter().map(|_| agent.take())).await;
            let taken: std::collections::BTreeSet<_> = taken.iter().map(|held| &held.id).collect();
            assert_eq!(taken, expected.iter().collect());
        }
        assert!(agent.receive(json!({})).await.is_none());
    }
}

/// A server with one queued handoff that two agents could take.
async fn queued_for_two() -> World {
    let w = World::new().await;
    for name in ["first", "second"] {
        w.admin.register_as(json!({ "name": name, "capabilities": ["read"] })).await;
    }
    w.send(to_any("read")).await;
    w
}

#[tokio::test]
async fn a_handoff_for_several_agents_has_one_row() {
    let w = queued_for_two().await;
    assert_eq!(w.count("SELECT COUNT(*) FROM queue").await, 1);
}

#[tokio::test]
async fn a_handoff_for_several_agents_is_counted_once_by_its_route() {
    let w = queued_for_two().await;
    let scraping = web().get(w.http_url("/metrics")).bearer_auth(&w.admin_token);
    let metrics = scraping.send().await.unwrap().text().await.unwrap();
    for series in [
        r#"baton_route_queue_depth{namespace="default",route="capability:read"} 1"#,
        r#"baton_queue_depth{namespace="default",agent="first"} 1"#,
        r#"baton_queue_depth{namespace="default",agent="second"} 1"#,
    ] {
        assert!(metrics.contains(series), "{metrics}");
    }
}

#[tokio::test]
async fn a_lent_slot_finds_its_own_child_behind_those_of_another_tree() {
    let w = World::new().await;
    let (wide, own) = (w.begin(json!({})).await, w.begin(json!({})).await);
    let for_itself = || json!({ "route": { "agent": "analyst" } });
    futures_util::future::join_all(
        (0..300).map(async |number| wide.child(&number.to_string(), for_itself()).await.unwrap()),
    )
    .await;
    let lent = w.analyst.receive(json!({ "ancestorId": own.id, "wait": "60s" }));
    let (taken, child) = tokio::join!(lent, own.child("a", for_itself()));
    assert_eq!(taken.unwrap().id, child.unwrap().id);
}

#[tokio::test]
async fn another_senders_work_does_not_wait_behind_a_tree_that_is_ending() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    let send = async |number: u32| parent.child(&number.to_string(), json!({})).await.unwrap();
    futures_util::future::join_all((0..600).map(send)).await;
    let live = w.send(json!({ "route": { "agent": "clerk" } })).await;
    w.supervisor.cancel(&parent.id).await.unwrap();
    assert_eq!(clerk.receive(json!({ "wait": "0s" })).await.unwrap().id, live);
}

#[tokio::test]
async fn work_that_needs_several_capabilities_waits_where_the_fewest_agents_look() {
    let w = World::new().await;
    for (name, capabilities) in [("both", &["common", "rare"][..]), ("one", &["common"])] {
        let agent = json!({ "name": name, "capabilities": capabilities });
        w.admin.put_agent(msg! { "agent": agent }).await.unwrap();
    }
    w.send(json!({ "route": { "agent": "", "capabilities": ["common", "rare"] } })).await;
    assert_eq!(w.count("SELECT COUNT(*) FROM queue WHERE route = 'default/#rare'").await, 1);
}

#[tokio::test]
async fn a_full_agent_gets_the_descendant_that_fits_behind_one_that_does_not() {
    let w = World::new().await;
    let agent = json!({ "name": "analyst", "capabilities": ["count"], "maxConcurrent": 1 });
    w.admin.put_agent(msg! { "agent": agent }).await.unwrap();
    let by_name = || json!({ "route": { "agent": "analyst" } });
    let parent = w.begin(json!({})).await;
    parent.child("a", by_name()).await.unwrap();
    let child = w.analyst.take().await;
    parent.child("b", by_name()).await.unwrap();
    let fitting = child
        .child("a", json!({ "route": { "agent": "", "capabilities": ["count"] } }))
        .await
        .unwrap();
    let taken = w.analyst.receive(json!({ "ancestorId": parent.id, "wait": "0s" })).await;
    assert_eq!(taken.unwrap().id, fitting.id);
}
