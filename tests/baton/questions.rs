//! A child's question that its parent does not handle.

use crate::support::*;

#[tokio::test]
async fn the_first_sender_answers_it_through_every_level() {
    let w = World::new().await;
    let ((root, clerk), typist) = (w.family(json!({})).await, w.admin.register("typist").await);
    root.child("a", json!({})).await.unwrap();
    let parent = clerk.take().await;
    parent.child("b", json!({ "route": { "agent": "typist" } })).await.unwrap();
    typist.take().await.ask("Which font?").await;
    for held in [&parent, &root] {
        assert_eq!(held.wait_for(WaitFor::Answer).await, HandoffState::NeedsInput);
    }
    let question = w.status(&root.id).await.dialogue.remove(0);
    assert_eq!(
        (question.parts, question.author.as_str()),
        (vec![Part::text("Which font?")], "typist")
    );
    w.cli().run(&["answer", "--as", "supervisor", &root.id, "Serif"]).await.ok();
    assert_eq!(typist.take().await.handoff.dialogue[1].parts, [Part::text("Serif")]);
    for held in [clerk.take().await, w.analyst.take().await] {
        assert_eq!((held.handoff.attempt, held.handoff.failures.len()), (1, 0));
    }
}

#[tokio::test]
async fn a_parent_that_waits_on_after_seeing_it_passes_it_up() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.child("a", json!({})).await.unwrap();
    clerk.take().await.ask("Which?").await;
    assert_eq!(parent.wait_for(WaitFor::Children).await, HandoffState::Queued);
    assert_eq!(w.analyst.take().await.wait_for(WaitFor::Children).await, HandoffState::NeedsInput);
}

#[tokio::test]
async fn the_parent_goes_on_when_another_answers_the_child() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    let child = parent.child("a", json!({})).await.unwrap().id;
    clerk.take().await.ask("Which?").await;
    parent.wait_for(WaitFor::Answer).await;
    w.cli().run(&["answer", &child, "That"]).await.ok();
    assert_eq!(w.status(&parent.id).await.state(), HandoffState::Queued);
}

#[tokio::test]
async fn the_sender_can_take_the_childs_draft() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    let child =
        parent.child("a", json!({ "returnContract": { "minConfidence": 0.9 } })).await.unwrap().id;
    clerk.take().await.give(json!({ "outputText": "maybe", "confidence": 0.2 })).await;
    parent.wait_for(WaitFor::Answer).await;
    w.cli().run(&["answer", &parent.id, "--accept-draft"]).await.ok();
    assert_eq!(w.status(&child).await.state(), HandoffState::Completed);
    assert_eq!(w.status(&parent.id).await.state(), HandoffState::Queued);
}

#[tokio::test]
async fn a_more_sensitive_childs_words_stay_out_of_its_parent() {
    let w = World::new().await;
    let (parent, clerk) =
        w.family(json!({ "policy": { "classification": "CLASSIFICATION_PUBLIC" } })).await;
    parent
        .child("a", json!({ "policy": { "classification": "CLASSIFICATION_INTERNAL" } }))
        .await
        .unwrap();
    clerk.take().await.ask("Is the salary right?").await;
    assert_eq!(parent.wait_for(WaitFor::Answer).await, HandoffState::NeedsInput);
    assert!(!format!("{:?}", w.status(&parent.id).await).contains("salary"));
}

#[tokio::test]
async fn a_command_that_waits_for_the_childs_output_fails_nothing() {
    let w = World::new().await;
    let clerk = w.admin.register("clerk").await;
    let id = w.send(json!({})).await;
    let send = ["baton", "send", "--to", "clerk", "--goal", "Look", "--key", "a", "--output"];
    let _worker = w.cli().spawn(&[&["work", "--as", "analyst", "--"], &send[..]].concat());
    clerk.take().await.ask("Where?").await;
    assert_eq!(w.ready(&id).await.state(), HandoffState::NeedsInput);
    w.cli().run(&["answer", &id, "There"]).await.ok();
    clerk.take().await.submit("found").await.unwrap();
    let done = w.ready(&id).await;
    assert_eq!((output(&done).trim_end(), done.attempt), ("found", 1));
}

#[tokio::test]
async fn an_answer_that_the_child_cannot_take_is_refused() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    let payload = json!({ "payloadJson": format!("{:?}", "x".repeat(1_000_000)) });
    parent.child("a", payload).await.unwrap();
    let answer = |number: u32| {
        let parts = json!([{ "text": "y".repeat(850_000) }]);
        w.supervisor.provide_input(
            msg! { "handoffId": parent.id, "questionNumber": number, "parts": parts },
        )
    };
    clerk.take().await.ask("Which?").await;
    parent.wait_for(WaitFor::Answer).await;
    answer(1).await.unwrap();
    clerk.take().await.ask("And then?").await;
    w.analyst.take().await.wait_for(WaitFor::Answer).await;
    refused(answer(2).await, ErrorReason::LimitExceeded, "too large");
}

#[tokio::test]
async fn a_question_past_the_parents_limit_fails_the_parent() {
    let w = World::with(&["--max-questions", "1"]).await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.child("a", json!({})).await.unwrap();
    clerk.take().await.ask("Which?").await;
    parent.ask("Shall I?").await;
    w.cli().run(&["answer", &parent.id, "Yes"]).await.ok();
    assert_eq!(w.analyst.take().await.wait_for(WaitFor::Answer).await, HandoffState::Failed);
    assert!(w.status(&parent.id).await.failures[0].message.contains("max_questions"));
}
