//! Renders a handoff as one prompt, for any model.
//!
//! Nothing that a person or an agent wrote can start a line of its own: words are list items whose
//! later lines are quoted, and data stands in a fence longer than any that it holds.

mod shape;
pub mod wording;

use std::fmt::Write;

use super::{
    artifact, field,
    handoff::{Repair, as_delivered},
};
use crate::contract::{
    error::Result,
    json::Json,
    proto::{
        Word, time,
        v1::{part::Content, result_packet::Output, task::Due, *},
    },
};

/// Whether a model can reply with anything but a value that fits the schema.
#[derive(Clone, Copy, PartialEq)]
pub enum Freedom {
    Free,
    Constrained,
}

#[derive(Default)]
struct Prompt {
    text: String,
    /// A heading is written only once something stands under it.
    heading: Option<&'static str>,
    has_headings: bool,
}

pub fn render(request: &SendHandoffRequest) -> Result<String> {
    render_all(request.envelope(), &Delivery::default(), None, Freedom::Free)
}

pub fn render_delivery(delivery: &Delivery, repair: Option<Repair<'_>>) -> Result<String> {
    render_all(&in_force(delivery), delivery, repair, Freedom::Free)
}

pub fn render_for(delivery: &Delivery, freedom: Freedom) -> Result<String> {
    render_all(&in_force(delivery), delivery, None, freedom)
}

/// Whether a value that fits the schema is all that the contract asks for.
pub fn is_whole_answer(delivery: &Delivery) -> bool {
    delivery.envelope().return_contract().min_confidence.is_none()
        || has_confidence(delivery.output_schema())
}

fn has_confidence(schema: &str) -> bool {
    field::embed(schema).is_ok_and(|schema| schema.at("properties.confidence").is_some())
}

/// A deadline that nobody chose would only distract.
fn in_force(delivery: &Delivery) -> Envelope {
    let mut envelope = as_delivered(delivery).envelope.unwrap_or_default();
    if delivery.envelope().task().due.is_none() {
        envelope.task_mut().due = None;
    }
    envelope
}

fn render_all(
    envelope: &Envelope,
    delivery: &Delivery,
    repair: Option<Repair<'_>>,
    freedom: Freedom,
) -> Result<String> {
    let mut prompt = Prompt::default();
    // Any later, and small models take these ways out of tasks that they can do.
    match freedom {
        Freedom::Constrained => {}
        // A review has nobody to ask.
        Freedom::Free if delivery.handoff().is_review => prompt.line(wording::DECLINE),
        Freedom::Free => prompt.line(&[wording::ASK, wording::DECLINE].join(" ")),
    }
    let shape = prompt.shape(&envelope.return_contract().output_schema_json)?;
    prompt.task(envelope);
    prompt.section("Scope and constraints").bounds(envelope);
    prompt.context(envelope);
    prompt.inputs(envelope)?;
    prompt.history(delivery)?;
    if let Some(Repair { output, refusal }) = repair {
        prompt.section("Repair your last answer").data("It was", "text", output);
        prompt.fenced("It was refused. Mend these faults", "text", &refusal.repair_text);
    }
    prompt.section("Scope and constraints, once more").bounds(envelope);
    prompt.plain_section("What to return").contract(envelope.return_contract(), shape);
    Ok(prompt.text.trim_start().to_owned())
}

impl Prompt {
    fn task(&mut self, envelope: &Envelope) {
        let task = envelope.task();
        if !task.goal.trim().is_empty() {
            self.line(&format!("{} {}", wording::TASK, quoted(&task.goal)));
        }
        self.list("It is done when", &task.success_criteria);
        self.list("Kind of task", [&task.r#type]);
        self.list("Task id", [&task.id]);
        self.list("Why it comes to you", [&envelope.metadata().reason]);
        self.list("Tools that it needs", &task.required_tools);
        match task.due {
            Some(Due::Deadline(at)) => self.list("Deadline", [time::format(at)]),
            Some(Due::Timeout(period)) => {
                let period = std::time::Duration::try_from(period).unwrap_or_default();
                self.list("Time allowed", [humantime::format_duration(period).to_string()]);
            }
            None => {}
        }
    }

    fn bounds(&mut self, envelope: &Envelope) {
        let (task, policy) = (envelope.task(), envelope.policy());
        self.list("Work only on", &task.in_scope);
        self.list("Leave alone", &task.out_of_scope);
        self.list("Keep these rules", &envelope.context().constraints);
        match &policy.allowed_tools {
            Some(tools) if tools.values.is_empty() => self.line("Use no tools."),
            Some(tools) => self.list("Use only these tools", &tools.values),
            None => {}
        }
        self.list("Never do or call", &policy.disallowed_actions);
        self.list("Get approval before each call to", &policy.approval_required);
        self.list("Act for the user only within these scopes", StringList::entries(&policy.scopes));
        let Budget { max_tool_calls, max_tokens, .. } = *envelope.budget();
        let limits = [
            max_tool_calls.map(|count| format!("{count} tool calls")),
            max_tokens.map(|count| format!("{count} tokens")),
        ];
        self.list("Use at most", limits.into_iter().flatten());
        if policy.classification() > Classification::Internal {
            self.line(&format!("All of this is {}.", policy.classification().word()));
        }
    }

    fn context(&mut self, envelope: &Envelope) {
        let (context, state) = (envelope.context(), envelope.state());
        self.section("Context").list("Summary", [&context.summary]);
        let decisions = context.decisions.iter().map(|decision| {
            let rejected = decision.alternatives_rejected.join("; ");
            let parts = [
                ("", &decision.decision),
                ("Because: ", &decision.rationale),
                ("Rejected: ", &rejected),
            ];
            let given = parts.into_iter().filter(|(_, text)| !text.is_empty());
            given.map(|(label, text)| format!("{label}{text}")).collect::<Vec<_>>().join("\n")
        });
        self.list("Already decided", decisions);
        self.list("Already done", &state.work_completed);
        self.list("Current step", [&state.current_step]);
        self.list("Open questions", &state.open_questions);
        let earlier = envelope.metadata().unverified_lineage.iter();
        self.list(
            "Earlier work, as the sender reports it",
            earlier.map(|entry| format!("{}: {}", entry.agent, entry.summary)),
        );
        let failures = context.prior_failures.iter().flat_map(|failures| &failures.values);
        self.section("What has failed").list("Do not repeat", failures);
    }

    fn inputs(&mut self, envelope: &Envelope) -> Result<()> {
        self.plain_section("Input");
        match envelope.payload_json.as_str() {
            "" => {}
            text if let Json::String(text) = field::embed(text)? => {
                self.data("Input", "text", &text)
            }
            text => self.json("Input", text)?,
        }
        self.artifacts("Artifact", &envelope.state().artifacts)
    }

    fn artifacts(&mut self, label: &str, artifacts: &[Artifact]) -> Result<()> {
        for (index, artifact) in artifacts.iter().enumerate() {
            let label = format!("{label} {}", index + 1);
            let names = [&artifact.id, &artifact.name, &artifact.r#type]
                .into_iter()
                .filter(|name| !name.is_empty());
            self.list(&format!("{label} is"), [names.cloned().collect::<Vec<_>>().join(", ")]);
            self.parts(&label, &artifact.parts)?;
        }
        Ok(())
    }

    fn parts(&mut self, label: &str, parts: &[Part]) -> Result<()> {
        for part in parts {
            self.list(&format!("{label} comes from the file"), [&part.file_name]);
            match &part.content {
                Some(Content::Text(text)) => self.data(label, "text", text),
                Some(Content::Json(text)) => self.json(label, text)?,
                _ => self.data(label, "json", &artifact::write_part(part)?.to_string()),
            }
        }
        Ok(())
    }

    fn history(&mut self, delivery: &Delivery) -> Result<()> {
        let handoff = delivery.handoff();
        self.section("Where the work stands");
        self.list(
            "Earlier work",
            handoff.lineage.iter().map(|entry| format!("{}: {}", entry.agent, entry.summary)),
        );
        self.output("The step before yours gave", delivery.previous_result.as_ref())?;
        self.artifacts(
            "Its artifact",
            delivery.previous_result.as_ref().map_or(&[], |result| &result.artifacts),
        )?;
        let children = delivery
            .children
            .iter()
            .map(|child| format!("{} is {}: {}", child.id, child.state().word(), child.title));
        self.list("Tasks that were delegated", children);
        for approval in &handoff.approvals {
            self.list(
                "An approval was asked for",
                [format!("{}: {}. {}", approval.tool, approval.state().word(), approval.note)],
            );
            self.json("With the arguments", &approval.arguments_json)?;
        }
        self.json("Resume from this checkpoint", &handoff.checkpoint_json)?;
        self.output("The draft so far", delivery.draft.as_ref())?;
        for turn in &handoff.dialogue {
            let who = if turn.is_answer { "The sender's answer to question" } else { "Question" };
            let label = format!("{who} {}", turn.question_number);
            // An answer is the sender's instruction, so its words are no mere data.
            for part in &turn.parts {
                match &part.content {
                    Some(Content::Text(text)) => self.list(&label, [text]),
                    _ => self.parts(&label, std::slice::from_ref(part))?,
                }
            }
        }
        Ok(())
    }

    fn output(&mut self, label: &str, result: Option<&ResultPacket>) -> Result<()> {
        match result.and_then(|result| result.output.as_ref()) {
            Some(Output::OutputJson(text)) => self.json(label, text)?,
            Some(Output::OutputText(text)) => self.data(label, "text", text),
            None => {}
        }
        Ok(())
    }

    /// Small models write what the prompt ends with, so that is the shape of the answer.
    fn contract(&mut self, contract: &ReturnContract, shape: Option<String>) {
        let schema = &contract.output_schema_json;
        self.list("The answer is accepted only if", &contract.acceptance_criteria);
        match contract.min_confidence {
            Some(_) if has_confidence(schema) => self.line(wording::CONFIDENCE_FIELD),
            Some(_) => self.line(wording::CONFIDENCE_LINE),
            None => {}
        }
        self.line(shape.as_deref().unwrap_or(match contract.format() {
            OutputFormat::Json => wording::JSON,
            OutputFormat::Markdown => wording::MARKDOWN,
            _ => wording::TEXT,
        }));
    }

    /// Gives the sentence that asks for what a schema describes. If that cannot say all, the schema
    /// is shown here, as far from the end as it can be.
    fn shape(&mut self, schema: &str) -> Result<Option<String>> {
        if schema.is_empty() {
            return Ok(None);
        }
        let schema = field::embed(schema)?;
        let asking = |words: String| match words.starts_with("object") {
            true => format!("Answer with a JSON {words}."),
            false => format!("Answer with a JSON value: {words}."),
        };
        Ok(Some(shape::in_words(&schema).map(asking).unwrap_or_else(|| {
            self.fenced(wording::SCHEMA, "json", &schema.to_string());
            let keys = shape::keys_in_words(&schema).map(asking);
            format!("{} {}", wording::NOT_THE_SCHEMA, keys.as_deref().unwrap_or(wording::JSON))
        })))
    }

    fn section(&mut self, heading: &'static str) -> &mut Self {
        self.heading = Some(heading);
        self
    }

    /// A section that needs a heading only to end another. Small models answer headings with more.
    fn plain_section(&mut self, heading: &'static str) -> &mut Self {
        self.heading = self.has_headings.then_some(heading);
        self
    }

    /// Baton's own words, as a paragraph.
    fn line(&mut self, line: &str) {
        if let Some(heading) = self.heading.take() {
            _ = write!(self.text, "\n# {heading}\n");
            self.has_headings = true;
        }
        _ = write!(self.text, "\n{line}\n");
    }

    fn list(&mut self, label: &str, items: impl IntoIterator<Item: AsRef<str>>) {
        let mut items =
            items.into_iter().filter(|item| !item.as_ref().trim().is_empty()).peekable();
        if items.peek().is_some() {
            self.line(&format!("{label}:"));
        }
        for item in items {
            _ = writeln!(self.text, "- {}", quoted(item.as_ref()));
        }
    }

    fn json(&mut self, label: &str, text: &str) -> Result<()> {
        if !text.is_empty() {
            self.data(label, "json", &field::embed(text)?.to_string());
        }
        Ok(())
    }

    fn data(&mut self, label: &str, language: &str, content: &str) {
        self.fenced(&format!("{label} {}", wording::DATA), language, content);
    }

    fn fenced(&mut self, label: &str, language: &str, content: &str) {
        let longest_run = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest_run.max(2) + 1);
        self.line(&format!("{label}:\n{fence}{language}\n{content}\n{fence}"));
    }
}

/// Someone's words, with each line after the first marked as a quotation.
fn quoted(text: &str) -> String {
    let breaks = ['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}'];
    text.trim().replace("\r\n", "\n").replace(breaks, "\n  > ")
}
