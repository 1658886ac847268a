//! The list of handoffs, and its search.

use askama::Template;
use axum::response::{IntoResponse, Redirect, Response};

use super::{
    fields::Fields,
    finding,
    page::{self, Frame, render},
    visit::Visit,
};
use crate::{
    contract::{
        error::Result,
        proto::{Word, v1::*, wording},
    },
    doors::ingress::http_errors,
};

#[derive(Template)]
#[template(path = "list.html")]
struct ListPage {
    frame: Frame,
    fields: Fields,
    /// What is wrong with the filters.
    problem: String,
    handoffs: Vec<Handoff>,
    older: String,
}

pub async fn show(Visit { services, caller, frame, fields, .. }: Visit) -> Result<Response> {
    // An approval's id starts with its handoff's. An id that is no handoff's may be a task's.
    let (id, _) = fields.get("search").split_once('.').unwrap_or((fields.get("search"), ""));
    if let Ok(id) = uuid::Uuid::try_parse(id) {
        let request = GetStatusRequest { handoff_id: id.to_string(), ..Default::default() };
        if services.queries.get_status(&caller, request).await.is_ok() {
            return Ok(Redirect::to(&format!("/console/handoffs/{id}")).into_response());
        }
    }
    let listing = async {
        fields.allow(&[finding::names(), vec!["page"]].concat())?;
        let (filter, page_token) =
            (finding::filter(&fields, frame.now_ms)?, fields.get("page").into());
        services
            .queries
            .list_handoffs(&caller, ListHandoffsRequest { page_size: 50, page_token, ..filter })
            .await
    };
    match listing.await {
        Ok(ListHandoffsResponse { handoffs, next_page_token }) => {
            let older = fields.at("page", &next_page_token);
            render(&ListPage { frame, fields, problem: String::new(), handoffs, older })
        }
        Err(error) => {
            let (status, problem) =
                (http_errors::status_of(&error), error.for_caller().to_string());
            let page =
                ListPage { frame, fields, problem, handoffs: Vec::new(), older: String::new() };
            Ok((status, render(&page)?).into_response())
        }
    }
}

impl ListPage {
    fn states(&self) -> Vec<HandoffState> {
        (1..).map_while(|number| HandoffState::try_from(number).ok()).collect()
    }

    fn is_filtered(&self) -> bool {
        !finding::conditions(&self.fields).is_empty()
    }

    /// Whether a filter that is folded away is in use.
    fn has_more_filters(&self) -> bool {
        finding::conditions(&self.fields)
            .iter()
            .any(|(name, _)| !["search", "state"].contains(name))
    }

    /// Links to the bulk actions that could change something here.
    fn bulk_actions(&self) -> Vec<(&'static str, String)> {
        let is_administrator = self.frame.has(Right::Administer);
        let is_theirs = |handoff: &&Handoff| {
            is_administrator
                || self.frame.visitor.as_ref().is_some_and(|it| it.name == handoff.sender)
        };
        let theirs = Vec::from_iter(self.handoffs.iter().filter(is_theirs));
        // With no state given, the pages that are not shown may have any.
        let has_any =
            !theirs.is_empty() && !self.older.is_empty() && self.fields.get("state").is_empty();
        let has = |wanted: fn(&Handoff) -> bool| has_any || theirs.iter().any(|it| wanted(it));
        let wants_failures = self.fields.get("dead_letters") == "true"
            || !self.fields.get("failure_code").is_empty();
        let wants_partial = self.fields.get("state") == "partial";
        let actions = [
            ("Cancel", has(|it| !it.is_final) && !wants_failures),
            (
                "Redrive",
                has(|it| it.dead_letter) || (wants_partial && has(|it| it.redriven_as.is_empty())),
            ),
            ("Dismiss", is_administrator && has(|it| it.dead_letter)),
        ];
        let link = |verb: &str| {
            format!("/console/all/{}{}", verb.to_lowercase(), self.fields.with("page", ""))
        };
        let possible =
            actions.into_iter().filter(|(_, is_possible)| *is_possible && self.is_filtered());
        possible.map(|(verb, _)| (verb, link(verb))).collect()
    }
}
