//! Signs what a worker submits.

use crate::{
    cli::signing::Signer,
    contract::{
        envelope::SCHEMA_PATH,
        error::Result,
        limits::Limits,
        packet::as_delivered,
        proto::{
            Word,
            v1::{submit_result_request::Submission, *},
        },
        results::{
            Contract, judge,
            schema::{Direction, Schema},
        },
    },
};

/// Baton takes a signed result only as written, so the worker reads its own text first, as Baton would.
pub fn sign(
    mut request: SubmitResultRequest,
    delivery: &Delivery,
    signer: &Signer,
) -> Result<SubmitResultRequest> {
    let Some(submission) = request.submission.take() else { return Ok(request) };
    let send = as_delivered(delivery);
    // The server holds the result to its own limits.
    let limits = Limits { max_result_bytes: usize::MAX, ..Limits::default() };
    let terms = send.envelope().return_contract();
    let compile = |text| {
        Schema::compile(text, SCHEMA_PATH, Direction::Output, &|name| Err(name.to_owned()), &limits)
    };
    let schema = Some(terms.output_schema_json.as_str())
        .filter(|text| !text.is_empty())
        .map(compile)
        .transpose()?;
    let contract = Contract {
        goal: &send.envelope().task().goal,
        terms,
        schema: schema.as_ref(),
        limits: &limits,
    };
    let judged =
        judge(submission, contract)?.with_artifacts(request.files.drain(..).map(Artifact::from));
    let result = match judged.refusal() {
        // There is no output that Baton could refuse in its turn.
        Some(refusal)
            if judged.packet().output.is_none()
                && judged.packet().status() == ResultStatus::Completed =>
        {
            ResultPacket::failed(&refusal.kind().word(), &refusal.repair_text, None)
        }
        _ => judged.packet().clone(),
    };
    let signed = signer.result(result, &delivery.handoff().id)?;
    Ok(SubmitResultRequest { submission: Some(Submission::Result(signed)), ..request })
}
