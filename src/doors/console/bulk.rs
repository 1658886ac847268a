//! Cancels, redrives or dismisses all that a filter finds, after a page that says how many.

use askama::Template;
use axum::response::Response;

use super::{
    fields::Fields,
    finding,
    page::{self, Frame, grouped, render},
    replies::Receipt,
    visit::Visit,
};
use crate::{
    contract::{
        arguments::word,
        error::{Error, Result},
        proto::{Word, v1::*, wording},
    },
    domain::audit,
};

/// A browser waits for the whole of it, and a proxy would not wait for many more.
const MAX_CHANGED: usize = 10_000;
const MAX_SHOWN: usize = 20;

#[derive(Template)]
#[template(path = "bulk.html")]
struct BulkPage {
    frame: Frame,
    fields: Fields,
    action: BulkAction,
    found: Tally,
}

#[derive(Default)]
struct Tally {
    count: usize,
    /// Tells one set of handoffs from another.
    digest: String,
    newest: Vec<Handoff>,
    refusals: Vec<(String, String)>,
    /// Leaves out all that is sent later.
    start: Option<String>,
}

pub async fn preview(visit: Visit) -> Result<Response> {
    visit.fields.allow(&finding::names())?;
    let request = request(&visit, visit.frame.now_ms)?;
    let (action, mut found) = (request.action(), Tally::default());
    each_slice(&visit, request, &mut found).await?;
    render(&BulkPage { frame: visit.frame, fields: visit.fields, action, found })
}

pub async fn act(visit: Visit) -> Result<Response> {
    let counted_at_ms = visit
        .fields
        .get("counted_at")
        .parse()
        .map_err(|_| Error::invalid("counted_at", "is required"))?;
    let mut request = request(&visit, counted_at_ms)?;
    request.filter.get_or_insert_default().page_token = visit.fields.get("start").into();
    let (mut found, mut changed, counted) =
        (Tally::default(), Tally::default(), visit.fields.number("count")?);
    each_slice(&visit, request.clone(), &mut found).await?;
    // Live work ends by itself all the time, so a cancel goes ahead if it finds no more.
    let is_as_shown = match request.action() {
        BulkAction::Cancel => found.count <= counted as usize,
        _ => found.digest == visit.fields.get("digest"),
    };
    if !is_as_shown {
        let cause = format!(
            "the filter now finds {}, and not the {counted} that you were shown: look at them again",
            found.count
        );
        return Err(Error::new(ErrorReason::WrongState, cause));
    }
    let done = match request.action() {
        BulkAction::Redrive => "Redrove",
        BulkAction::Dismiss => "Dismissed",
        _ => "Canceled",
    };
    let request = ChangeHandoffsRequest { confirm: true, note: visit.fields.note(), ..request };
    let said = match each_slice(&visit, request, &mut changed).await {
        Ok(()) => format!("{done} {} of", grouped(changed.count)),
        Err(error) if changed.count == 0 => return Err(error),
        Err(error) => format!(
            "It stopped early: {}. {done} {} of",
            error.for_caller(),
            grouped(changed.count)
        ),
    };
    let link = (visit.fields.page("from").to_owned(), "the handoffs that the filter found".into());
    render(&Receipt {
        frame: visit.frame,
        form: visit.fields,
        said,
        link,
        refusals: changed.refusals,
    })
}

fn request(visit: &Visit, now_ms: i64) -> Result<ChangeHandoffsRequest> {
    let action =
        word::<BulkAction>(&visit.id).map_err(|cause| Error::new(ErrorReason::NotFound, cause))?;
    let filter = Some(finding::filter(&visit.fields, now_ms)?);
    Ok(ChangeHandoffsRequest { action: action.into(), filter, ..Default::default() })
}

async fn each_slice(
    visit: &Visit,
    mut request: ChangeHandoffsRequest,
    tally: &mut Tally,
) -> Result<()> {
    loop {
        let slice =
            Box::pin(visit.services.sending.change_handoffs(&visit.caller, request.clone()))
                .await?;
        tally.count += slice.handoffs.len();
        for handoff in &slice.handoffs {
            tally.digest =
                hex::encode(audit::hash([tally.digest.as_str(), &handoff.id].concat().as_bytes()));
        }
        tally.newest.extend(slice.handoffs.into_iter().take(MAX_SHOWN - tally.newest.len()));
        tally.refusals.extend(slice.refusals);
        tally.start.get_or_insert(slice.first_page_token);
        if tally.count > MAX_CHANGED {
            let (most, verb) = (grouped(MAX_CHANGED), request.action().word());
            let cause =
                format!("the filter finds more than {most}: narrow it, or use `baton {verb}`");
            return Err(Error::new(ErrorReason::LimitExceeded, cause));
        }
        if slice.next_page_token.is_empty() {
            return Ok(());
        }
        request.filter.get_or_insert_default().page_token = slice.next_page_token;
    }
}
