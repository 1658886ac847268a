//! A repeated call changes nothing more, and gets the first outcome.

use futures_util::future::join_all;

use crate::support::*;

fn keyed(key: &str, fields: Value) -> SendHandoffRequest {
    msg! { "idempotencyKey": key, "envelope": envelope(fields) }
}

#[tokio::test]
async fn sends_with_one_key_make_one_handoff() {
    let w = World::new().await;
    let sends = join_all((0..20).map(|_| w.supervisor.send_handoff(keyed("k", json!({}))))).await;
    let sends: Vec<_> = sends.into_iter().map(Result::unwrap).collect();
    assert_eq!(sends.iter().filter(|send| !send.is_repeat).count(), 1);
    let id = &sends[0].handoff.as_ref().unwrap().id;
    assert_eq!(w.admin.list(json!({})).await, [id.as_str()]);
}

#[tokio::test]
async fn a_key_belongs_to_one_envelope() {
    let w = World::new().await;
    let first = w.supervisor.send_handoff(keyed("k", json!({}))).await.unwrap().handoff.unwrap();
    let id = &first.id;
    let other =
        w.supervisor.send_handoff(keyed("k", json!({ "task": { "goal": "Another" } }))).await;
    assert_eq!(&refused(other, ErrorReason::IdempotencyKeyReused, id).metadata()["handoff_id"], id);
}

#[tokio::test]
async fn a_key_belongs_to_its_sender() {
    let w = World::new().await;
    w.supervisor.send_handoff(keyed("k", json!({}))).await.unwrap();
    assert!(!w.analyst.send_handoff(keyed("k", json!({}))).await.unwrap().is_repeat);
}

#[tokio::test]
async fn a_key_is_looked_up_before_the_envelope_is_judged() {
    let w = World::new().await;
    w.supervisor.send_handoff(keyed("k", json!({}))).await.unwrap();
    w.admin.delete_agent(msg! { "name": "analyst" }).await.unwrap();
    for task in [json!({ "deadline": "2001-01-01T00:00:00Z" }), json!({ "timeout": "-5s" })] {
        assert!(
            w.supervisor.send_handoff(keyed("k", json!({ "task": task }))).await.unwrap().is_repeat
        );
    }
}

#[tokio::test]
async fn a_receivers_calls_are_replayed_even_after_its_lease() {
    let w = World::new().await;
    let id = w.send(with_schema()).await;
    w.send(json!({})).await;
    let receive = || w.analyst.receive(json!({ "accept": true, "requestId": "r" }));
    let held = receive().await.unwrap();
    assert_eq!(receive().await.unwrap().token, held.token);
    for _ in 0..4 {
        held.report(json!({ "note": "once", "requestId": "p" })).await.unwrap();
        let response =
            held.lease.submit_result(msg! { "rawText": "{}", "requestId": "bad" }).await.unwrap();
        let kind = response.refusal.as_ref().unwrap().kind();
        assert_eq!((response.state(), kind), (HandoffState::Working, RefusalKind::Schema));
    }
    for _ in 0..2 {
        let response = held
            .lease
            .submit_result(msg! { "rawText": r#"{"n":1}"#, "requestId": "good" })
            .await
            .unwrap();
        assert_eq!(response.state(), HandoffState::Completed);
    }
    assert!(receive().await.is_none());
    assert_eq!(w.status(&id).await.last_sequence, 5);
}

#[tokio::test]
async fn a_repeated_redrive_or_registration_gives_the_same_answer() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    held.give(json!({ "status": "RESULT_STATUS_PARTIAL" })).await;
    let redrive = || w.supervisor.redrive_handoff(msg! { "handoffId": held.id, "requestId": "r" });
    assert_eq!(redrive().await.unwrap(), redrive().await.unwrap());
    let create =
        |id: &str| w.admin.create_agent(msg! { "agent": { "name": "writer" }, "requestId": id });
    assert_eq!(create("a").await.unwrap(), create("a").await.unwrap());
    refused(create("b").await, ErrorReason::AlreadyExists, "writer");
}

#[tokio::test]
async fn the_client_repeats_a_call_whose_reply_was_lost() {
    let w = World::new().await;
    let proxy = Proxy::to(&w.url).await;
    let client = Client::new(&proxy.url, &w.admin_token).unwrap();
    let first =
        client.send(json!({ "task": { "goal": "To open the connection" } })).await.unwrap().id;
    w.analyst.take().await;

    proxy.lose_replies();
    let (sent, taken) = tokio::join!(client.send(json!({})), async {
        let held = w.analyst.take().await;
        proxy.cut();
        held
    });
    assert_eq!(sent.unwrap().id, taken.id);
    assert_eq!(w.admin.list(json!({})).await, [taken.id, first]);
}

#[tokio::test]
async fn work_whose_delivery_was_lost_is_delivered_again_in_the_same_attempt() {
    let w = World::new().await;
    let proxy = Proxy::to(&w.url).await;
    let analyst = Client::new(&proxy.url, &w.admin_token).unwrap().acting_as("analyst").unwrap();
    assert!(analyst.receive(json!({})).await.is_none());
    let id = w.send(json!({})).await;

    proxy.lose_replies();
    let (held, ()) = tokio::join!(analyst.take(), async {
        w.admin.event_after(&id, 0, EventReason::Accepted).await;
        proxy.cut();
    });
    assert_eq!((held.id, held.handoff.attempt), (id, 1));
}

#[tokio::test]
async fn a_repeat_must_be_for_the_same_end_user() {
    let (w, key) = (World::new().await, SigningKey::new("k"));
    let jwt = |subject, claims| key.token(subject, claims);
    for (index, (first, second, is_same)) in [
        (jwt("ana", json!({})), jwt("ana", json!({ "exp": in_hours(2) })), true),
        (jwt("ana", json!({})), jwt("bo", json!({})), false),
        (jwt("ana", json!({})), jwt("ana", json!({ "iss": "https://other.example" })), false),
        ("token-of-ana".into(), "token-of-ana".into(), true),
        ("token-of-ana".into(), "token-of-bo".into(), false),
        ("token-of-ana".into(), String::new(), false),
        (String::new(), "token-of-bo".into(), false),
    ]
    .into_iter()
    .enumerate()
    {
        let send = |user_token| {
            w.supervisor.send_handoff(SendHandoffRequest {
                user_token,
                ..keyed(&index.to_string(), json!({}))
            })
        };
        w.supervisor.cancel(&send(first).await.unwrap().handoff.unwrap().id).await.unwrap();
        match send(second).await {
            repeat if is_same => assert!(repeat.unwrap().is_repeat),
            other => _ = refused(other, ErrorReason::IdempotencyKeyReused, "another end user"),
        }
    }
}

#[tokio::test]
async fn a_repeat_may_lay_its_json_out_differently() {
    let w = World::new().await;
    let send = |json: &str| {
        let schema = format!(r#"{{"const": {json}}}"#);
        let fields = json!({
            "payloadJson": json,
            "returnContract": { "outputSchemaJson": schema },
            "state": { "artifacts": [{ "parts": [{ "json": json }] }] },
        });
        w.supervisor.send_handoff(keyed("k", fields))
    };
    send(r#"{"order":7,"eur":20}"#).await.unwrap();
    assert!(send(r#"{ "eur": 20, "order": 7 }"#).await.unwrap().is_repeat);
    refused(
        send(r#"{"order":7,"eur":200}"#).await,
        ErrorReason::IdempotencyKeyReused,
        "another envelope",
    );
}
