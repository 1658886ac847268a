//! What a reviewer is sent, and what it answers.

use prost::Message;

use crate::contract::{
    json::{Json, Parser},
    limits::Limits,
    proto::v1::{part::Content, result_packet::Output, *},
};

pub const TASK_TYPE: &str = "review";
const VERDICT_SCHEMA: &str = r#"{"type":"object","properties":{"verdict":{"enum":["approve","revise"]},"score":{"type":"number","minimum":0,"maximum":1},"feedback":{"type":"string"}},"required":["verdict"],"if":{"properties":{"verdict":{"const":"revise"}}},"then":{"required":["feedback"]}}"#;

/// `None` if the work has no reviewer.
pub fn envelope(work: &Envelope, draft: &ResultPacket, limits: &Limits) -> Option<Envelope> {
    let (task, contract) = (work.task(), work.return_contract());
    let texts =
        |texts: &[String]| Json::Array(texts.iter().map(|text| text.as_str().into()).collect());
    let output = match &draft.output {
        Some(Output::OutputJson(text)) => {
            Parser::strict(text, limits.max_json_depth).whole().unwrap_or(Json::Null)
        }
        Some(Output::OutputText(text)) => text.as_str().into(),
        None => Json::Null,
    };
    let payload = Json::object([
        ("goal", task.goal.as_str().into()),
        (
            "criteria",
            texts(if contract.acceptance_criteria.is_empty() {
                &task.success_criteria
            } else {
                &contract.acceptance_criteria
            }),
        ),
        ("constraints", texts(&work.context().constraints)),
        ("draft", output),
        ("summary", draft.summary.as_str().into()),
    ]);
    let mut review = Envelope {
        route: Some(contract.reviewer.clone()?),
        payload_json: payload.to_string(),
        ..Envelope::default()
    };
    review.task_mut().r#type = TASK_TYPE.into();
    review.task_mut().goal =
        "Judge whether the payload's draft meets its goal and every one of its criteria. \
        If it does not, say in the feedback what must change"
            .into();
    review.return_contract_mut().output_schema_json = VERDICT_SCHEMA.into();

    // The reviewer also gets what the draft came with and was made from, as far as there is room.
    let input = Part { content: Some(Content::Json(work.payload_json.clone())), ..Part::default() };
    let input = (!work.payload_json.is_empty()).then(|| Artifact {
        name: "the task's payload".into(),
        parts: vec![input],
        ..Artifact::default()
    });
    let mut room = limits.max_envelope_bytes.saturating_sub(review.encoded_len());
    for artifact in draft.artifacts.iter().chain(&input).chain(&work.state().artifacts) {
        if let Some(rest) = room.checked_sub(artifact.encoded_len() + 8) {
            review.state_mut().artifacts.push(artifact.clone());
            room = rest;
        }
    }
    Some(review)
}

/// The judgment in a review's result, which fits its schema.
pub fn verdict(result: &ResultPacket, limits: &Limits) -> Option<Review> {
    let Some(Output::OutputJson(text)) = &result.output else { return None };
    let answer = Parser::strict(text, limits.max_json_depth).whole().ok()?;
    Some(Review {
        is_approved: answer.get("verdict")?.as_str()? == "approve",
        score: answer.get("score").and_then(|score| score.to_string().parse().ok()),
        feedback: answer.get("feedback").and_then(Json::as_str).unwrap_or_default().to_owned(),
        ..Review::default()
    })
}
