//! Calls to tools: asking, and approving.

use std::sync::Arc;

use super::{checker::Checker, handler::serves, paging::Page, records::Records, views::Views};
use crate::{
    contract::{
        error::{Error, Result},
        limits::Limits,
        proto::v1::*,
    },
    domain::{auth::Caller, lifecycle::Action},
    storage::{Filter, Tag},
};

pub struct Approvals {
    pub(super) checker: Arc<Checker>,
    pub(super) limits: Arc<Limits>,
    pub(super) records: Arc<Records>,
    pub(super) views: Arc<Views>,
}

serves!(approvals: list_approvals, decide_approval);

impl Approvals {
    pub async fn list_approvals(
        &self,
        caller: &Arc<Caller>,
        request: ListApprovalsRequest,
    ) -> Result<ListApprovalsResponse> {
        caller.require(Right::Observe).or_else(|_| caller.require(Right::Approve))?;
        let last = Some(&request.page_token)
            .filter(|token| !token.is_empty())
            .map(|token| split_id("page_token", token))
            .transpose()?;
        // The last page may have ended among one handoff's approvals, so that handoff is read again.
        let before = last.as_ref().map(|(handoff_id, _)| format!("{handoff_id}0"));
        let mut filter =
            Filter { before, ..Filter::tagged(&caller.namespace, [Tag::PendingApproval]) };
        let mut page = Page::<Approval>::new(request.page_size, &self.limits);
        while !page.has_more
            && let Some(records) = self.records.next_page(&mut filter).await?
        {
            for record in records.iter().filter(|record| caller.require_sight(record, None).is_ok())
            {
                let seen = last
                    .as_ref()
                    .filter(|(id, _)| id == record.id())
                    .map_or(0, |(_, number)| *number);
                let wanted = record
                    .pending_approvals()
                    .filter(|approval| !page.has_more && approval.number() > seen)
                    .collect();
                let mut views = self.views.approvals(record, wanted).await?;
                self.views.add_earlier(caller, record, &mut views).await?;
                page.extend(views);
            }
        }
        let (approvals, next_page_token) = page.finish(|approval| &approval.id);
        Ok(ListApprovalsResponse { approvals, next_page_token })
    }

    pub async fn decide_approval(
        &self,
        caller: &Arc<Caller>,
        request: DecideApprovalRequest,
    ) -> Result<DecideApprovalResponse> {
        caller.require(Right::Approve)?;
        let (handoff_id, approval) = split_id("approval_id", &request.approval_id)?;
        let action = Action::Decide {
            approval,
            approve: request.approve,
            note: self.checker.note(request.note)?,
        };
        self.records
            .change(caller, &format!("decide {approval}"), &handoff_id, &request.request_id, action)
            .await?;
        Ok(DecideApprovalResponse {})
    }
}

/// The handoff and the number in an approval's id.
fn split_id(path: &str, id: &str) -> Result<(String, u32)> {
    let parts = id.trim().split_once('.').and_then(|(id, number)| {
        Some((uuid::Uuid::try_parse(id).ok()?.to_string(), number.parse().ok()?))
    });
    parts.ok_or_else(|| Error::invalid(path, "is no approval's id"))
}
