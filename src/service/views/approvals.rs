//! Approvals as callers see them.

use super::Views;
use crate::{
    contract::{error::Result, proto::v1::*},
    domain::{
        auth::Caller,
        stored::{ApprovalRecord, Record},
    },
    storage::{Filter, Tag},
};

const MAX_EARLIER: usize = 10;

impl Views {
    /// Tells of each pending one when the same call was approved or made before.
    pub async fn add_earlier(
        &self,
        caller: &Caller,
        record: &Record,
        views: &mut [Approval],
    ) -> Result<()> {
        for pending in record.pending_approvals() {
            let id = pending.id(record.id());
            let Some(view) = views.iter_mut().find(|view| view.id == id) else { continue };
            let filter = Filter::tagged(&record.namespace, [Tag::Approved(&pending.digest)]);
            let others = self.store.reader().await?.list(&filter, MAX_EARLIER).await?;
            for other in others.iter().filter(|other| caller.require_sight(other, None).is_ok()) {
                let same = other.granted_approvals().filter(|it| it.digest == pending.digest);
                view.earlier.extend(
                    same.map(|it| EarlierApproval { id: it.id(other.id()), state: it.state }),
                );
            }
            view.earlier.truncate(MAX_EARLIER);
        }
        Ok(())
    }

    /// Some of a record's approvals, with what their events hold.
    pub async fn approvals(
        &self,
        record: &Record,
        wanted: Vec<&ApprovalRecord>,
    ) -> Result<Vec<Approval>> {
        let pointers =
            wanted.iter().flat_map(|approval| [approval.request, approval.decision]).flatten();
        let events = self
            .events
            .events_at(record.id(), pointers.map(|pointer| pointer.sequence).collect())
            .await?;
        // Those from before a redrive stand in the first event, in order.
        let mut inherited = events.get(&1).into_iter().flat_map(|sent| &sent.content().approvals);
        let view = |approval: &ApprovalRecord| {
            if approval.number() == 1 {
                return inherited.next().cloned();
            }
            let (request, decision) = (
                events.get(&approval.number())?,
                approval.decision.and_then(|at| events.get(&at.sequence)),
            );
            let call = request.content().tool_call.clone()?;
            Some(Approval {
                id: call.approval_id,
                handoff_id: record.id().to_owned(),
                tool: call.tool,
                arguments_json: call.arguments_json,
                state: approval.state,
                requester: approval.requester.clone(),
                request_time: request.time,
                earlier: Vec::new(),
                approver: decision.map(|event| event.actor.clone()).unwrap_or_default(),
                note: decision.map(|event| event.content().note.clone()).unwrap_or_default(),
                call_id: if approval.call_id.is_empty() {
                    call.call_id
                } else {
                    approval.call_id.clone()
                },
            })
        };
        Ok(wanted.into_iter().filter_map(view).collect())
    }
}
