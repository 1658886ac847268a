//! What waits for a person, oldest first, and what the caller may do about it.

use std::collections::HashMap;

use super::Queries;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::*,
    },
    domain::{
        auth::Caller,
        lifecycle::misplacement,
        policy::budget,
        routing::{InputViolations, Needs},
        stored::Record,
    },
    service::requests::handoff_id,
    storage::Pile,
};

const PAGE_SIZE: usize = 20;

#[derive(Default)]
pub struct Powers {
    /// It may answer or cancel.
    pub is_sender: bool,
    pub may_redrive: bool,
    /// Why its sender cannot redrive it as it stands. Empty if nothing is in the way.
    pub obstacle: String,
    /// A redrive would repeat work that was to run at most once.
    pub would_run_twice: bool,
}

pub struct Matter {
    /// For an approval: without its content, and with that one approval.
    pub handoff: Handoff,
    pub powers: Powers,
}

#[derive(Default)]
pub struct Matters {
    pub items: Vec<Matter>,
    /// Empty on the last page.
    pub next_token: String,
}

impl Queries {
    pub async fn waiting(&self, caller: &Caller, pile: Pile, token: &str) -> Result<Matters> {
        caller.require_own_token()?;
        if token.len() > 64 || token.contains(|c: char| !c.is_ascii_hexdigit() && !".-".contains(c))
        {
            return Err(Error::invalid("page", "is not from this list"));
        }
        let viewer = match pile {
            _ if caller.has(Right::Observe) => "",
            Pile::Approvals => caller.require(Right::Approve).map(|()| "")?,
            _ => &caller.name,
        };
        let (mut matters, mut read_to, mut shown_to) =
            (Matters::default(), token.to_owned(), String::new());
        loop {
            let mut reader = self.store.reader().await?;
            let piled =
                reader.pile((&caller.namespace, pile, viewer), &read_to, PAGE_SIZE + 1).await?;
            let records =
                reader.records(piled.iter().map(|it| it.handoff_id.clone()).collect()).await?;
            drop(reader);
            let Some(last) = piled.last() else { return Ok(matters) };
            read_to.clone_from(&last.token);
            let visible =
                records.iter().filter(|record| caller.require_sight(record, None).is_ok());
            let visible: HashMap<_, _> = visible.map(|record| (record.id(), record)).collect();
            for place in piled {
                let Some(record) = visible.get(place.handoff_id.as_str()) else { continue };
                if matters.items.len() == PAGE_SIZE {
                    return Ok(Matters { next_token: shown_to, ..matters });
                }
                matters
                    .items
                    .extend(Box::pin(self.matter(caller, pile, record, place.approval)).await?);
                shown_to = place.token;
            }
        }
    }

    /// A status whose pending approvals say when the same call was approved before.
    pub async fn with_warnings(&self, caller: &Caller, id: &str) -> Result<Handoff> {
        let record = self.records.visible(caller, &handoff_id("handoff_id", id)?).await?;
        let mut handoff = self.views.status(&record, View::Unspecified).await?;
        self.views.add_earlier(caller, &record, &mut handoff.approvals).await.map(|()| handoff)
    }

    /// `None` if it has just been settled.
    async fn matter(
        &self,
        caller: &Caller,
        pile: Pile,
        record: &Record,
        approval: u32,
    ) -> Result<Option<Matter>> {
        let still_waits = match pile {
            Pile::Questions => record.state() == HandoffState::NeedsInput,
            Pile::DeadLetters => record.handoff().dead_letter,
            Pile::Approvals => {
                let asked = record.pending_approvals().filter(|it| it.number() == approval);
                let mut approvals = self.views.approvals(record, asked.collect()).await?;
                self.views.add_earlier(caller, record, &mut approvals).await?;
                let handoff = Handoff { approvals, ..record.handoff().clone() };
                let matter = Matter { handoff, powers: Powers::default() };
                return Ok(Some(matter).filter(|it| !it.handoff.approvals.is_empty()));
            }
        };
        let handoff = self.views.status(record, View::Unspecified).await?;
        Ok(still_waits.then_some(Matter { handoff, powers: self.powers(caller, record).await? }))
    }

    pub(super) async fn powers(&self, caller: &Caller, record: &Record) -> Result<Powers> {
        let guardian = self.records.parent_of(record).await?;
        let is_sender = caller.require_sender(record, guardian.as_deref()).is_ok();
        let Handoff { dead_letter, redriven_as, is_review, is_erased, .. } = record.handoff();
        let is_open = (*dead_letter || record.state() == HandoffState::Partial)
            && redriven_as.is_empty()
            && !(*is_review || *is_erased);
        if !(is_sender && is_open) {
            return Ok(Powers { is_sender, ..Powers::default() });
        }
        let obstacle = match guardian.is_none_or(|it| it.is_final()) {
            true if !caller.has(Right::Start) => Some("that takes the right `start`".into()),
            _ => self.obstacle_to_redrive(caller, record).await?,
        };
        let may_redrive = obstacle.is_none();
        let would_run_twice = may_redrive && record.plan().at_most_once && record.work_began();
        Ok(Powers {
            is_sender,
            may_redrive,
            obstacle: obstacle.unwrap_or_default(),
            would_run_twice,
        })
    }

    async fn obstacle_to_redrive(
        &self,
        caller: &Caller,
        record: &Record,
    ) -> Result<Option<String>> {
        if record.family().outliving > 0 {
            return Ok(Some("a descendant of it was redriven, and must end first".into()));
        }
        let (state, needs) = (self.registry.namespace(caller)?, Needs::of(record));
        let steps = record.plan().steps.iter().skip(record.position().step as usize);
        for route in steps.flat_map(|step| &step.routes) {
            if let Err(error) = needs.check(route, "", &state, &InputViolations::default()) {
                return Ok(Some(error.to_string()));
            }
        }
        let Some(parent) = self.records.newest_parent(record).await? else { return Ok(None) };
        let mut line =
            self.store.reader().await?.records(parent.family().ancestors.clone()).await?;
        line.sort_unstable_by_key(|it| it.family().ancestors.len());
        line.push(Record::clone(&parent));
        let is_retry = !parent.is_final() && record.parent_id() == Some(parent.id());
        let mut payers = line.iter().filter(|it| record.payers().any(|id| id == it.id()));
        if is_retry
            && payers.any(|it| {
                budget::left(it.handoff().budget(), it.handoff().spend()).max_retries == Some(0)
            })
        {
            return Ok(Some("the budget has no retry left".into()));
        }
        Ok(misplacement(line.iter().rev()))
    }
}
