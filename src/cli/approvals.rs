//! `baton approvals`.

use clap::{Args, Subcommand};

use super::{
    admin::all_pages,
    connection::Connection,
    output::{print_list, time},
};
use crate::contract::{
    error::{Error, Result},
    proto::{v1::*, wording},
};

#[derive(Args)]
pub struct Approvals {
    #[command(subcommand)]
    command: Option<ApprovalCommand>,
    /// Print the list as ProtoJSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum ApprovalCommand {
    /// List the calls that wait for a decision; this is the default
    List,
    /// Let a call be made, once
    Approve(Decision),
    /// Refuse a call
    Deny(Decision),
}

#[derive(Args)]
struct Decision {
    /// As the list shows it
    id: String,
    /// Why; the requester sees this
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

impl Approvals {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        let (approve, Decision { id, note }) = match self.command {
            Some(ApprovalCommand::Approve(decision)) => (true, decision),
            Some(ApprovalCommand::Deny(decision)) => (false, decision),
            Some(ApprovalCommand::List) | None => {
                let all =
                    all_pages!(client.list_approvals(ListApprovalsRequest::default()).approvals);
                let row = |a: &Approval| {
                    [
                        a.id.clone(),
                        a.requester.clone(),
                        time(a.request_time),
                        a.tool.clone(),
                        a.arguments_json.clone(),
                        wording::earlier(a),
                    ]
                };
                return print_list(
                    self.json,
                    &all,
                    ["ID", "FROM", "ASKED", "TOOL", "ARGUMENTS", "BEFORE"],
                    all.approvals.iter().map(row),
                );
            }
        };
        if self.json {
            return Err(Error::invalid("--json", "is for the list"));
        }
        let request = DecideApprovalRequest {
            approval_id: id,
            approve,
            note: note.unwrap_or_default(),
            ..Default::default()
        };
        client.decide_approval(request).await.map(drop)
    }
}
