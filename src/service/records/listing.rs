//! Turns a list's request into a filter, and reads what that finds.

use std::collections::BTreeSet;

use super::Records;
use crate::{
    contract::{
        envelope::{Checks, check_labels},
        error::{Error, Result},
        proto::{time::first_id_at, v1::*},
    },
    domain::{auth::Caller, search, stored::Record},
    service::paging::RECORDS_PER_READ,
    storage::{Filter, Tag},
};

impl Records {
    pub async fn filter<'a>(
        &self,
        caller: &'a Caller,
        request: &'a ListHandoffsRequest,
        sees_others: bool,
    ) -> Result<Filter<'a>> {
        let ListHandoffsRequest {
            agent, conversation_id, idempotency_key, labels, page_token, ..
        } = request;
        let mut checks = Checks::new(&self.limits);
        checks.key("agent", agent);
        checks.key("conversation_id", conversation_id);
        checks.key("idempotency_key", idempotency_key);
        check_labels("labels", labels, &mut checks);
        for (path, text) in [
            ("search", &request.search),
            ("sender", &request.sender),
            ("task_id", &request.task_id),
            ("task_type", &request.task_type),
            ("failure_code", &request.failure_code),
            ("build", &request.build),
        ] {
            checks.key(path, text);
        }
        checks.time("since", request.since);
        checks.time("until", request.until);
        let before = uuid::Uuid::try_parse(page_token).ok().map(|id| id.to_string());
        checks.require(
            page_token.is_empty() || before.is_some(),
            "page_token",
            "is not from this list",
        );
        checks.finish()?;
        if !request.search.is_empty() && !search::has_words(&request.search) {
            return Err(Error::invalid("search", "has no word or number"));
        }
        let terms = search::wanted_by(&caller.namespace, request);
        if !terms.is_empty() {
            self.indexer.catch_up().await?;
        }
        let conditional = [
            (!sees_others, Tag::Viewer(&caller.name)),
            (!request.parent_id.is_empty(), Tag::Parent(&request.parent_id)),
            (!agent.is_empty(), Tag::Agent(agent)),
            (!conversation_id.is_empty(), Tag::Conversation(conversation_id)),
            (!idempotency_key.is_empty(), Tag::Key(idempotency_key)),
            (request.dead_letters, Tag::DeadLetter),
        ];
        let mut tags: BTreeSet<_> =
            labels.iter().map(|(key, value)| Tag::Label(key, value)).collect();
        tags.extend(conditional.into_iter().filter_map(|(applies, tag)| applies.then_some(tag)));
        Ok(Filter {
            namespace: &caller.namespace,
            tags,
            states: request.states.iter().copied().collect(),
            before: before.into_iter().chain(request.until.map(first_id_at)).min(),
            since: request.since.map(first_id_at).unwrap_or_default(),
            terms,
        })
    }

    /// The next few records that a filter finds, if there are more. It moves the filter past them.
    pub async fn next_page(&self, filter: &mut Filter<'_>) -> Result<Option<Vec<Record>>> {
        let records = self.store.reader().await?.list(filter, RECORDS_PER_READ).await?;
        let Some(last) = records.last() else { return Ok(None) };
        filter.before = Some(last.id().to_owned());
        Ok(Some(records))
    }
}
