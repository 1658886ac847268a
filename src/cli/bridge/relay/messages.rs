//! What the remote agent is sent.

use a2a as wire;

use super::{Checkpoint, Place, Relay, outcome::is_file};
use crate::contract::{
    error::Result,
    files::{self, References},
    packet::{
        Repair,
        a2a::{FileLinks, json_part, part_out},
        prompt,
    },
    proto::v1::part::Content,
};

impl Relay<'_> {
    fn message(&self, name: &str, parts: Vec<wire::Part>) -> wire::Message {
        let (handoff, Place { task_id, context_id, generation, .. }) =
            (self.holding.delivery.handoff(), self.place().clone());
        // A bridge that dies before it saves the task's id sends the same message id again, which some agents merge.
        let message_id = format!("{}.{}.{generation}.{name}", handoff.id, handoff.lineage.len());
        wire::Message {
            message_id,
            task_id,
            context_id,
            ..wire::Message::new(wire::Role::User, parts)
        }
    }

    pub(super) async fn first_message(&self, repair: Option<Repair<'_>>) -> Result<wire::Message> {
        let given = files::given_in(&self.holding.delivery);
        let attached = given
            .iter()
            .map(|file| (file.clone(), Content::Text("It is attached to this message.".into())));
        let mut delivery = files::substituted(&self.holding.delivery, attached.collect());
        if serde_json::from_str::<Checkpoint>(&delivery.handoff().checkpoint_json).is_ok() {
            delivery.handoff_mut().checkpoint_json.clear();
        }
        let mut parts = vec![wire::Part::text(prompt::render_delivery(&delivery, repair)?)];
        let delivered =
            crate::contract::packet::as_delivered(&delivery).envelope.unwrap_or_default();
        parts.extend(
            (!delivered.payload_json.is_empty()).then(|| json_part(&delivered.payload_json)),
        );
        let stored = self.contents_of(given).await?;
        let inline = delivered
            .state()
            .artifacts
            .iter()
            .flat_map(|artifact| &artifact.parts)
            .filter(|part| is_file(part));
        parts.extend(inline.chain(&stored).map(|part| part_out(part, &FileLinks::default())));
        Ok(self.message("task", parts))
    }

    pub(super) async fn answer(&self, task: &wire::Task) -> Result<wire::Message> {
        let turn = self.holding.delivery.handoff().dialogue.last().cloned().unwrap_or_default();
        let stored = self.contents_of(References::default().parts("", &turn.parts).files()).await?;
        let inline =
            turn.parts.iter().filter(|part| !matches!(part.content, Some(Content::File(_))));
        let parts =
            inline.chain(&stored).map(|part| part_out(part, &FileLinks::default())).collect();
        let message = self.message(&format!("answer{}", turn.question_number), parts);
        Ok(wire::Message { context_id: Some(task.context_id.clone()), ..message })
    }
}
