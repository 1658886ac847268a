//! `baton cancel`, `redrive` and `dismiss`, of one handoff or of all that a filter finds.

use clap::Args;

use super::{
    Exit,
    connection::Connection,
    list::{Filters, print_handoffs},
    output::{print, progress_bar, say},
    send::UserToken,
};
use crate::{
    client::Client,
    contract::{
        error::{Error, Result},
        limits::millis,
        period::{self, Period},
        proto::{Word, time::duration, v1::*},
    },
};

/// A preview lists this many, and counts the rest.
const MAX_SHOWN: usize = 20;

#[derive(Args)]
struct Targets {
    /// One handoff. Without it, all that the filters find
    #[arg(conflicts_with_all = ["Filters", "yes", "rate"])]
    id: Option<String>,
    #[command(flatten)]
    filters: Filters,
    /// Change all that the filters find, in place of showing them
    #[arg(long)]
    yes: bool,
    /// Change them no faster than this, such as `10/s`
    #[arg(long, value_name = "RATE", value_parser = period::rate)]
    rate: Option<Rate>,
}

#[derive(Args)]
pub struct Close {
    #[command(flatten)]
    targets: Targets,
    /// Why
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    note: String,
    #[command(flatten)]
    connection: Connection,
}

impl Close {
    pub async fn run(self, action: BulkAction) -> Result<Exit> {
        let (client, note) = (self.connection.client()?, self.note);
        let Some(handoff_id) = self.targets.id.clone() else {
            let request =
                ChangeHandoffsRequest { action: action.into(), note, ..Default::default() };
            return self.targets.change(&client, request).await;
        };
        if action == BulkAction::Dismiss {
            client
                .dismiss_handoff(DismissHandoffRequest { handoff_id, note, ..Default::default() })
                .await?;
        } else {
            client
                .cancel_handoff(CancelHandoffRequest { handoff_id, note, ..Default::default() })
                .await?;
        }
        Ok(Exit::Done)
    }
}

#[derive(Args)]
pub struct Redrive {
    #[command(flatten)]
    targets: Targets,
    /// Start anew, with none of the finished work
    #[arg(long)]
    fresh: bool,
    /// Another receiver
    #[arg(long, value_name = "AGENT")]
    to: Option<String>,
    /// The time allowed, such as `90s` or `2h`
    #[arg(long, value_name = "TIME")]
    timeout: Option<Period>,
    /// Also redrive what was dismissed
    #[arg(long)]
    include_dismissed: bool,
    #[command(flatten)]
    user_token: UserToken,
    #[command(flatten)]
    connection: Connection,
}

impl Redrive {
    pub async fn run(self) -> Result<Exit> {
        let client = self.connection.client()?;
        let redrive = RedriveHandoffRequest {
            handoff_id: self.targets.id.clone().unwrap_or_default(),
            route: self.to.map(Route::to),
            fresh: self.fresh,
            include_dismissed: self.include_dismissed,
            user_token: self.user_token.read()?.unwrap_or_default(),
            timeout: self.timeout.map(|timeout| duration(millis(timeout))),
            ..Default::default()
        };
        if self.targets.id.is_some() {
            let new = client.redrive_handoff(redrive).await?.handoff.unwrap_or_default();
            return print(new.id).map(|()| Exit::Done);
        }
        let request = ChangeHandoffsRequest {
            action: BulkAction::Redrive.into(),
            redrive: Some(redrive),
            ..Default::default()
        };
        self.targets.change(&client, request).await
    }
}

impl Targets {
    async fn change(self, client: &Client, mut request: ChangeHandoffsRequest) -> Result<Exit> {
        let filter = self.filters.request();
        if filter == ListHandoffsRequest::default() {
            return Err(Error::invalid(
                "",
                "give a handoff's id, or a filter such as --label or --state",
            ));
        }
        (request.filter, request.rate) = (Some(filter), self.rate);
        let (mut shown, mut count, mut start) = (Vec::new(), 0, None);
        each_slice(client, request.clone(), |slice| {
            count += slice.handoffs.len();
            shown.extend(slice.handoffs.into_iter().take(MAX_SHOWN - shown.len()));
            start.get_or_insert(slice.first_page_token);
        })
        .await?;
        let verb = request.action().word();
        if count == 0 {
            say(format!("There is nothing to {verb}."));
            return Ok(Exit::Done);
        }
        if !self.yes {
            print_handoffs(&shown)?;
            say(format!(
                "This would {verb} {count} in all. Nothing has changed: add --yes to do it."
            ));
            return Ok(Exit::Done);
        }

        request.confirm = true;
        request.filter.get_or_insert_default().page_token = start.unwrap_or_default();
        let (bar, mut changed, mut refused) =
            (progress_bar(count as u64, "[{bar:30}] {pos}/{len} {eta}")?, 0, 0);
        let done = match request.action() {
            BulkAction::Redrive => "redriven",
            BulkAction::Dismiss => "dismissed",
            _ => "canceled",
        };
        let changing =
            each_slice(client, request, |ChangeHandoffsResponse { handoffs, refusals, .. }| {
                (changed, refused) = (changed + handoffs.len(), refused + refusals.len());
                bar.suspend(|| {
                    refusals.iter().for_each(|(id, cause)| say(format!("{id}: {cause}")))
                });
                bar.set_position((changed + refused) as u64);
            });
        let outcome = changing.await;
        drop(bar);
        print(format!("{done} {changed}"))?;
        outcome.map(|()| Exit::done_if(refused == 0))
    }
}

async fn each_slice(
    client: &Client,
    mut request: ChangeHandoffsRequest,
    mut take: impl FnMut(ChangeHandoffsResponse),
) -> Result<()> {
    loop {
        let mut slice = client.change_handoffs(request.clone()).await?;
        let next = std::mem::take(&mut slice.next_page_token);
        take(slice);
        if next.is_empty() {
            return Ok(());
        }
        request.filter.get_or_insert_default().page_token = next;
    }
}
