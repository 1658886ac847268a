//! A result and a request for the next work, in one call.

use crate::support::*;

fn asking(held: &Held, text: &str, wait: &str) -> SubmitResultRequest {
    let next = json!({ "accept": true, "wait": wait });
    msg! { "leaseToken": held.token, "rawText": text, "requestId": "1", "next": next }
}

fn next_id(response: &SubmitResultResponse) -> Option<&str> {
    response.next.as_ref().map(|delivery| delivery.handoff.as_ref().unwrap().id.as_str())
}

#[tokio::test]
async fn the_result_is_taken_before_the_wait_for_more_work() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    let sending = async {
        assert_eq!(w.ready(&held.id).await.state(), HandoffState::Completed);
        w.send(json!({})).await
    };
    let (response, id) =
        tokio::join!(w.analyst.submit_result(asking(&held, "done", "60s")), sending);
    assert_eq!(next_id(&response.unwrap()), Some(id.as_str()));
    assert_eq!(w.status(&id).await.state(), HandoffState::Working);
}

#[tokio::test]
async fn a_repeat_gets_the_same_next_work() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    let (second, third) = (w.send(json!({})).await, w.send(json!({})).await);
    for _ in 0..2 {
        let response = w.analyst.submit_result(asking(&held, "done", "0s")).await.unwrap();
        assert_eq!(next_id(&response), Some(second.as_str()));
    }
    assert_eq!(w.status(&third).await.state(), HandoffState::Queued);
}

#[tokio::test]
async fn a_result_that_is_to_be_repaired_takes_no_more_work() {
    let w = World::new().await;
    let held =
        w.begin(json!({ "returnContract": { "outputSchemaJson": r#"{"type":"object"}"# } })).await;
    w.send(json!({})).await;
    let response = w.analyst.submit_result(asking(&held, "prose", "0s")).await.unwrap();
    assert_eq!((response.state(), next_id(&response)), (HandoffState::Working, None));
}

#[tokio::test]
async fn a_leases_token_gets_no_other_work_with_its_result() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    w.send(json!({})).await;
    let response = held.lease.submit_result(asking(&held, "done", "0s")).await.unwrap();
    assert_eq!((response.state(), next_id(&response)), (HandoffState::Completed, None));
}
