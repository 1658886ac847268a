//! Stands between a model and its MCP server, and asks Baton about each call.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::StreamExt;
use tokio::{
    io::AsyncRead,
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    task::AbortOnDropHandle,
};

use super::{
    calls::Calls,
    message::{self, Call, Message},
};
use crate::{
    cli::output::say,
    client::Client,
    contract::{
        error::{Error, Result},
        json::Json,
        proto::v1::*,
    },
};

const MAX_LINE_BYTES: usize = 64 << 20;
const POLL: Duration = Duration::from_millis(250);
/// Clients give up on a call that is silent for a minute.
const POLLS_PER_PROGRESS: u32 = 20;

pub struct Guard {
    /// Without one, everything is denied.
    pub baton: Result<Client>,
    pub hold: Duration,
    pub patience: Duration,
    pub to_model: mpsc::Sender<String>,
    pub calls: Mutex<Calls>,
}

/// A call on its way through.
struct Asked {
    call: Box<Call>,
    line: String,
    request: AuthorizeToolCallRequest,
}

/// A call that waits for its approval. It hands itself back if it is told to let go before then.
struct Held {
    id: Json,
    digest: String,
    let_go: oneshot::Sender<()>,
    waiting: AbortOnDropHandle<Option<Asked>>,
}

fn lines<R: AsyncRead>(reader: R) -> FramedRead<R, LinesCodec> {
    FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_LINE_BYTES))
}

impl Held {
    async fn take_back(self) -> Option<Asked> {
        _ = self.let_go.send(());
        self.waiting.await.ok()?
    }
}

impl Guard {
    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn pass_requests(self: Arc<Self>, to_server: mpsc::Sender<String>) -> Result<()> {
        let (mut lines, mut held) = (lines(tokio::io::stdin()), Vec::<Held>::new());
        while let Some(line) = lines.next().await {
            let line =
                line.map_err(|error| Error::local("cannot read the client's message", error))?;
            held.retain(|call| !call.waiting.is_finished());
            let mut take_back = async |is_it: &(dyn Fn(&Held) -> bool + Sync)| {
                let index = held.iter().position(is_it)?;
                held.swap_remove(index).take_back().await
            };
            match message::read(&line) {
                _ if line.trim().is_empty() => {}
                Err(cause) => _ = self.to_model.send(message::refusal(&line, &cause)).await,
                Ok(Message::Other) => _ = to_server.send(line).await,
                Ok(Message::Cancel(id)) => match take_back(&|call| call.id == id).await {
                    Some(Asked { request, .. }) => {
                        _ = self.ask(AuthorizeToolCallRequest { withdraw: true, ..request }).await
                    }
                    None => {
                        self.calls().note_canceled(&id);
                        _ = to_server.send(line).await;
                    }
                },
                Ok(Message::Call(call)) if call.is_leg() => match self.record_leg(&call).await {
                    Ok(()) => self.pass_on(&call, line, &to_server).await,
                    Err(error) => self.deny(&call, &error.to_string()).await,
                },
                Ok(Message::Call(call)) => {
                    // The client has given up on the first, so the approval must go to its repeat.
                    if let Some(first) = take_back(&|held| held.digest == call.digest).await {
                        self.deny(&first.call, "an equal call has taken its place").await;
                    }
                    held.extend(self.judge(call, line, &to_server).await);
                }
            }
        }
        Ok(())
    }

    /// Calls are judged in the order in which they came, so a budget goes to the first.
    async fn judge(
        self: &Arc<Self>,
        call: Box<Call>,
        line: String,
        to_server: &mpsc::Sender<String>,
    ) -> Option<Held> {
        let request = AuthorizeToolCallRequest {
            tool: call.tool.clone(),
            arguments_json: call.arguments.clone(),
            call_id: self.calls().id_of(&call),
            asker: uuid::Uuid::now_v7().to_string(),
            ..Default::default()
        };
        let (answer, id, digest) =
            (self.ask(request.clone()).await, call.id.clone(), call.digest.clone());
        let (is_held, (let_go, told)) = (is_pending(&answer), oneshot::channel());
        let settling =
            self.clone().settle(Asked { call, line, request }, answer, told, to_server.clone());
        if is_held {
            return Some(Held {
                id,
                digest,
                let_go,
                waiting: AbortOnDropHandle::new(tokio::spawn(settling)),
            });
        }
        settling.await;
        None
    }

    async fn settle(
        self: Arc<Self>,
        asked: Asked,
        mut answer: Result<AuthorizeToolCallResponse>,
        mut let_go: oneshot::Receiver<()>,
        to_server: mpsc::Sender<String>,
    ) -> Option<Asked> {
        let (started, mut polls) = (Instant::now(), 0);
        while is_pending(&answer) && started.elapsed() < self.hold {
            if let Some(token) =
                asked.call.progress_token.clone().filter(|_| polls % POLLS_PER_PROGRESS == 0)
            {
                _ = self
                    .to_model
                    .send(message::progress(token, polls + 1, "It waits for approval"))
                    .await;
            }
            // Only between two questions, since an answer may use the approval up.
            if timeout(POLL, &mut let_go).await.is_ok() {
                return Some(asked);
            }
            (answer, polls) = (self.ask(asked.request.clone()).await, polls + 1);
        }
        match answer {
            Ok(answer) if answer.decision() == ToolDecision::Allow => {
                self.pass_on(&asked.call, asked.line, &to_server).await
            }
            Ok(answer) => {
                // The model has then been told, and what it asks for next is a new call.
                if answer.denial_reason() == DenialReason::ApprovalUsed {
                    self.calls().note_answered(asked.call.digest.clone());
                }
                self.deny(&asked.call, &answer.message).await;
            }
            Err(error) => {
                self.deny(&asked.call, &format!("it could not be authorized: {error}")).await
            }
        }
        None
    }

    /// A later leg needs no approval of its own, but only goes on under the lease and on record.
    async fn record_leg(&self, call: &Call) -> Result<()> {
        if !self.calls().awaits(call) {
            return Err(Error::invalid("", "it gives input that the server did not ask for"));
        }
        let note = format!(
            "input for the call to {}: {}",
            call.tool,
            call.input.as_ref().unwrap_or(&Json::Null)
        );
        let reporting = async {
            self.baton
                .clone()?
                .report_progress(ReportProgressRequest { note, ..Default::default() })
                .await
        };
        match self
            .in_time(reporting)
            .await
            .map_err(|error| error.within("its input could not be recorded"))?
            .stop
        {
            true => Err(Error::new(ErrorReason::LeaseLost, "the handoff has ended")),
            false => Ok(()),
        }
    }

    async fn pass_on(&self, call: &Call, line: String, to_server: &mpsc::Sender<String>) {
        self.calls().note_passed_on(call);
        _ = to_server.send(line).await;
    }

    async fn deny(&self, call: &Call, cause: &str) {
        say(format!("denied {}: {cause}", call.tool));
        _ = self.to_model.send(message::denial(call.id.clone(), cause)).await;
    }

    async fn ask(&self, request: AuthorizeToolCallRequest) -> Result<AuthorizeToolCallResponse> {
        self.in_time(self.baton.clone()?.authorize_tool_call(request)).await
    }

    async fn in_time<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(self.patience, call)
            .await
            .unwrap_or_else(|_| Err(Error::unavailable("Baton is out of reach")))
    }

    pub async fn pass_responses(&self, output: impl AsyncRead + Unpin) -> Result<()> {
        let mut lines = lines(output);
        while let Some(line) = lines.next().await {
            let mut line =
                line.map_err(|error| Error::local("cannot read the server's message", error))?;
            if let Some(response) = message::response(&line) {
                message::reply(&response)
                    .into_iter()
                    .for_each(|reply| self.calls().note_reply(reply));
                if message::lists_tools(&response) {
                    line = self.permitted_in(response).await;
                }
            }
            _ = self.to_model.send(line).await;
        }
        Ok(())
    }

    /// In an outage, an empty list would tell the model that it has no tools.
    async fn permitted_in(&self, list: Json) -> String {
        let asking = async {
            self.baton.clone()?.list_permitted_tools(ListPermittedToolsRequest::default()).await
        };
        match self
            .in_time(asking)
            .await
            .inspect_err(|error| say(format!("no tool is listed: {error}")))
        {
            Err(error)
                if error.retry_after().is_some() || error.reason() == ErrorReason::Internal =>
            {
                message::failure(&list, &format!("the permitted tools are not known: {error}"))
            }
            permitted => message::keep_tools(list, &permitted.unwrap_or_default().tools),
        }
    }
}

fn is_pending(answer: &Result<AuthorizeToolCallResponse>) -> bool {
    answer.as_ref().is_ok_and(|answer| answer.decision() == ToolDecision::PendingApproval)
}
