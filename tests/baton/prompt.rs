//! The prompt, and the reading of what models and their programs reply to it.

use crate::support::*;

/// Sends a handoff, and has a script work on it for one attempt.
async fn work_on(w: &World, fields: Value, flags: &[&str], script: &str) -> Handoff {
    let id = w.send(and(fields, json!({ "delivery": { "retry": { "maxAttempts": 1 } } }))).await;
    let start = ["work", "--as", "analyst", "--once"];
    w.cli().run(&[&start, flags, &["--", "sh", "-c", script]].concat()).await;
    w.ready(&id).await
}

async fn prompt_for(w: &World, fields: Value) -> String {
    work_on(w, fields, &["--prompt"], r#"cat > "$HOME/prompt"; exit 1"#).await;
    std::fs::read_to_string(w.folder.path().join("prompt")).unwrap()
}

#[tokio::test]
async fn a_short_packet_makes_a_short_prompt_that_ends_with_the_shape_of_the_answer() {
    let w = World::new().await;
    let fields = and(
        with_schema(),
        json!({ "payloadJson": "\"Two errors\"", "returnContract": { "minConfidence": 0.5 } }),
    );
    let prompt = prompt_for(&w, fields).await;
    assert!(prompt.len() < 400 && !prompt.contains('{'), "{prompt}");
    assert!(
        prompt.ends_with("\nAnswer with a JSON object with the key \"n\" (integer).\n"),
        "{prompt}"
    );
}

#[tokio::test]
async fn a_schema_that_words_cannot_say_is_shown() {
    let (w, schema) = (World::new().await, r#"{"type":"string","pattern":"^a"}"#);
    let prompt = prompt_for(&w, json!({ "returnContract": { "outputSchemaJson": schema } })).await;
    assert!(prompt.contains(&format!("```json\n{schema}\n```\n")), "{prompt}");
}

#[tokio::test]
async fn the_prompt_said_back_is_never_a_result_a_question_or_a_failure() {
    let w = World::new().await;
    for contract in [json!({}), with_schema()] {
        let fields = and(contract, json!({ "payloadJson": r#"{"n": 1}"# }));
        let prompt = prompt_for(&w, fields.clone()).await;
        let from = |mark| &prompt[prompt.find(mark).unwrap()..];
        let line_from = |mark| from(mark).lines().next().unwrap();
        for echo in [
            &prompt,
            from("NEEDS_INPUT"),
            from("Input"),
            line_from("NEEDS_INPUT"),
            line_from("CANNOT_DO"),
            "CANNOT_DO:",
            "NEEDS_INPUT: If you need to ask something first",
            "Task: Count the errors",
            "NEEDS_INPUT: <your question>",
        ] {
            let held = w.begin(fields.clone()).await;
            assert_eq!(held.submit(echo).await.unwrap().state(), HandoffState::Working, "{echo}");
        }
    }
}

#[tokio::test]
async fn a_reply_after_the_echoed_prompt_is_taken() {
    let w = World::new().await;
    assert_eq!(output(&work_on(&w, json!({}), &["--prompt"], "cat; printf Two").await), "Two");
}

#[tokio::test]
async fn a_model_asks_or_declines_with_a_marker() {
    let w = World::new().await;
    let held = w.begin(with_schema()).await;
    held.submit("<think>{\"n\": 1}?</think>\n**NEEDS_INPUT:** Is {\"n\": 0} allowed?")
        .await
        .unwrap();
    assert_eq!(w.ready(&held.id).await.result.unwrap().question, "Is {\"n\": 0} allowed?");
    let held = w.begin(json!({})).await;
    held.submit("CANNOT_DO: The log is empty.").await.unwrap();
    let failure = w.status(&held.id).await.failures.remove(0);
    assert_eq!(
        (failure.code.as_str(), failure.message.as_str()),
        ("declined", "The log is empty.")
    );
}

#[tokio::test]
async fn a_guess_beside_a_marker_is_no_result() {
    let w = World::new().await;
    for text in [
        "<reasoning>Hm</reasoning>CANNOT_DO: {n: 1} is a guess",
        "Sorry.\nCANNOT_DO: {n: 1} is a guess",
    ] {
        let held = w
            .begin(and(with_schema(), json!({ "delivery": { "retry": { "maxAttempts": 1 } } })))
            .await;
        assert_eq!(held.submit(text).await.unwrap().state(), HandoffState::Failed);
        let ran = w.cli().feed(&["extract"], text.as_bytes()).await;
        assert!(ran.code == Some(1) && ran.err.contains("declines the task"), "{ran:?}");
    }
}

#[tokio::test]
async fn a_text_that_only_mentions_a_marker_stays_the_text() {
    let w = World::new().await;
    for text in
        ["NEEDS_INPUT_TIMEOUT is the setting", "Reply so:\n```\nNEEDS_INPUT: Which day?\n```"]
    {
        let held = w.begin(json!({})).await;
        held.submit(text).await.unwrap();
        assert_eq!(output(&w.status(&held.id).await), text);
    }
}

#[tokio::test]
async fn a_confidence_can_stand_on_the_last_line() {
    let w = World::new().await;
    let held = w.begin(json!({ "returnContract": { "minConfidence": 0.5 } })).await;
    held.submit("Two errors\n\nCONFIDENCE: 0.9\n").await.unwrap();
    let done = w.ready(&held.id).await;
    assert_eq!(
        (output(&done), done.result.as_ref().unwrap().confidence),
        ("Two errors", Some(0.9))
    );
}

#[tokio::test]
async fn a_text_that_quotes_a_result_packet_stays_the_text() {
    let w = World::new().await;
    let packet =
        r#"{"packet_schema": "handoff-result/v1", "status": "failed", "error": {"message": "no"}}"#;
    for text in [
        format!("A worker reports a failure in this way:\n```json\n{packet}\n```"),
        format!("Send this: {packet}"),
        format!("{packet}\nThat is what a failure looks like."),
        format!("A packet begins with its form, as in {}", &packet[..60]),
    ] {
        let held = w.begin(json!({})).await;
        held.submit(&text).await.unwrap();
        assert_eq!(output(&w.status(&held.id).await), text);
    }
}

fn claude(fields: &str) -> String {
    format!(
        r#"echo '{{"type": "result", "subtype": "success", "usage": {{"output_tokens": 5}}, {fields}}}'"#
    )
}

#[tokio::test]
async fn a_programs_answer_is_taken_from_its_transcript_with_the_usage_of_each_run() {
    let w = World::new().await;
    let [good, bad] =
        ["{n: 2}", "two"].map(|text| claude(&format!(r#""is_error": false, "result": "{text}""#)));
    let script = format!("if grep -q repair; then {good}; else {bad}; fi");
    let done = work_on(&w, with_schema(), &["--from", "claude"], &script).await;
    assert_eq!(
        (output(&done), done.spend.unwrap().usage.unwrap().output_tokens),
        (r#"{"n":2}"#, 10)
    );
}

#[tokio::test]
async fn a_programs_error_fails_the_attempt_whatever_its_exit_status() {
    let w = World::new().await;
    for status in [0, 1] {
        let script =
            format!("{}; exit {status}", claude(r#""is_error": true, "result": "Overloaded""#));
        let failed = work_on(&w, json!({}), &["--from", "claude"], &script).await;
        assert_eq!(failed.failures[0].message, "claude failed: Overloaded");
    }
}

#[tokio::test]
async fn a_transcript_is_no_text_result_without_the_flag() {
    let w = World::new().await;
    let failed =
        work_on(&w, json!({}), &[], &claude(r#""is_error": false, "result": "Two""#)).await;
    assert!(failed.failures[0].message.contains("--from claude"), "{failed:?}");
}

#[tokio::test]
async fn extract_aligns_the_answer_in_a_transcript_when_asked() {
    let w = World::new().await;
    let arguments = [
        "extract",
        "--from",
        "gemini",
        "--align",
        "--explain",
        "--schema",
        &w.file("n.json", SCHEMA),
    ];
    let ran = w.cli().feed(&arguments, br#"{"response": "{\"N\": \"2\"}"}"#).await;
    assert_eq!(
        (ran.out.as_str(), ran.err.as_str()),
        ("{\"n\":2}\n", "tokens: 0 in, 0 out\nnumber_unquoted\nkey_aligned\n")
    );
}

#[tokio::test]
async fn extract_reports_the_error_in_a_transcript() {
    let w = World::new().await;
    w.cli()
        .feed(&["extract", "--from", "gemini"], br#"{"error": {"message": "quota"}}"#)
        .await
        .fails_with("gemini failed: quota");
}
