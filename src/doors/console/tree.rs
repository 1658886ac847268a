//! The tree on a handoff's page. A large one leads with what failed, and the rest is folded away.

use super::{timeline::Timeline, visit::Visit};
use crate::{
    contract::{error::Result, proto::v1::HandoffState},
    service::Relatives,
};

/// A tree with more descendants is folded.
const MAX_UNFOLDED: usize = 12;
const FAILURES_PER_PAGE: usize = 8;
const LANES_PER_PAGE: usize = 50;

pub struct Tree {
    /// All of a small tree. Of a large one, this handoff and a page of what failed.
    pub lead: Timeline,
    pub fold: Option<Fold>,
}

pub struct Fold {
    pub timeline: Timeline,
    pub has_failures: bool,
    /// The queries of the next pages. Each is empty if there is none.
    pub more_failures: String,
    pub more: String,
}

impl Tree {
    pub async fn around(Visit { services, caller, frame, id, fields, .. }: &Visit) -> Result<Self> {
        let page = |states, name, size| {
            services.queries.relatives(caller, id, states, (fields.get(name), size))
        };
        let timeline =
            |page: Relatives| Timeline::new(page.members.into_values().collect(), frame.now_ms);
        let all = page(&[], "tree", LANES_PER_PAGE).await?;
        if all.count <= MAX_UNFOLDED && fields.get("tree").is_empty() {
            return Ok(Self { lead: timeline(all), fold: None });
        }
        let failed =
            page(&[HandoffState::Failed, HandoffState::Partial], "failed", FAILURES_PER_PAGE)
                .await?;
        let fold = Fold {
            has_failures: failed.count > 0,
            more_failures: fields.at("failed", &failed.next_id),
            more: fields.at("tree", &all.next_id),
            timeline: timeline(all),
        };
        Ok(Self { lead: timeline(failed), fold: Some(fold) })
    }
}
