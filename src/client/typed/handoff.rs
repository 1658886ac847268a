//! A sender's handle on one handoff.

use std::marker::PhantomData;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::{
    Fault, File,
    sender::Sender,
    values::{self, Origin},
};
use crate::contract::{
    error::Error,
    proto::v1::{self, result_packet::Output, *},
};

/// A handoff that was sent, whose output is a `T`. Dropping it cancels nothing.
pub struct Handoff<T> {
    sender: Sender,
    id: String,
    /// A status that came with the send, and has ended or asks.
    ready: Option<Box<v1::Handoff>>,
    question_seen: u32,
    output: PhantomData<fn() -> T>,
}

impl<T> Handoff<T> {
    pub(crate) fn new(sender: Sender, id: String) -> Self {
        Self { sender, id, ready: None, question_seen: 0, output: PhantomData }
    }

    pub(super) fn with_status(self, status: v1::Handoff, is_wanted_now: bool) -> Self {
        Self { ready: (is_wanted_now && status.state().is_ready()).then(|| status.into()), ..self }
    }

    /// After a wait, that of its newest redrive.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The handoff as it stands.
    pub async fn status(&self) -> Result<v1::Handoff, Fault> {
        let request = GetStatusRequest { handoff_id: self.id.clone(), ..Default::default() };
        Ok(self
            .sender
            .call(self.sender.client.get_status(request))
            .await?
            .handoff
            .unwrap_or_default())
    }

    /// Waits until it has ended or has a question.
    pub async fn result(&mut self) -> Result<T, Fault>
    where
        T: DeserializeOwned,
    {
        match self.outcome().await?.output {
            Some(Output::OutputJson(json)) => values::read(&json, &self.origin()),
            Some(Output::OutputText(text)) => {
                values::read(&values::write(&text)?.0, &self.origin())
            }
            None => values::read("", &self.origin()),
        }
    }

    /// Waits as [`Self::result`] does. Gives the files of the result's artifacts and output.
    pub async fn files(&mut self) -> Result<Vec<File>, Fault> {
        let result = self.outcome().await?;
        Ok(values::files_in(&values::parts_of(&result), &self.origin()))
    }

    /// Its events after a sequence number, up to the one that ends it, without gap or repeat.
    pub fn events(
        &self,
        after: u32,
    ) -> impl Stream<Item = Result<HandoffEvent, Error>> + Send + Unpin + use<T> {
        let request =
            StreamProgressRequest { handoff_id: self.id.clone(), after_sequence: after, view: 0 };
        self.sender.client.stream_progress(request).boxed()
    }

    /// The text that its holders stream, until it has ended or has an open question. Each piece comes
    /// with whether it starts anew, which makes the text before it void.
    pub fn text(
        &self,
    ) -> impl Stream<Item = Result<(String, bool), Error>> + Send + Unpin + use<T> {
        let request = StreamProgressRequest { handoff_id: self.id.clone(), ..Default::default() };
        let state =
            (self.sender.client.stream_progress(request).boxed(), self.sender.client.clone());
        let pieces = stream::try_unfold(state, |(mut events, client)| async move {
            while let Some(event) = events.try_next().await? {
                let EventContent { text, starts_text, .. } = event.content();
                if !text.is_empty() {
                    return Ok(Some(((text.clone(), *starts_text), (events, client))));
                }
                // The reader may be the one who has to answer.
                let request =
                    GetStatusRequest { handoff_id: event.handoff_id.clone(), ..Default::default() };
                if event.state() == HandoffState::NeedsInput
                    && client
                        .get_status(request)
                        .await?
                        .handoff
                        .is_some_and(|now| now.last_sequence == event.sequence)
                {
                    break;
                }
            }
            Ok(None)
        });
        pieces.boxed()
    }

    /// Answers the question that [`Self::result`] gave last, or else the open one.
    pub async fn answer(&mut self, text: &str) -> Result<(), Fault> {
        self.provide(ProvideInputRequest { parts: vec![Part::text(text)], ..Default::default() })
            .await
    }

    /// Takes the draft as the result, in place of answering.
    pub async fn accept_draft(&mut self) -> Result<(), Fault> {
        self.provide(ProvideInputRequest { accept_draft: true, ..Default::default() }).await
    }

    /// Calls it off, with its descendants.
    pub async fn cancel(&mut self, note: &str) -> Result<(), Fault> {
        let request = CancelHandoffRequest {
            handoff_id: self.id.clone(),
            note: note.into(),
            ..Default::default()
        };
        self.sender.call(self.sender.client.cancel_handoff(request)).await.map(drop)
    }

    async fn provide(&mut self, request: ProvideInputRequest) -> Result<(), Fault> {
        let question_number = match std::mem::take(&mut self.question_seen) {
            // With no open question, any number gets the error that says so.
            0 => self.status().await?.open_question.max(1),
            seen => seen,
        };
        let request =
            ProvideInputRequest { handoff_id: self.id.clone(), question_number, ..request };
        self.sender.call(self.sender.client.provide_input(request)).await.map(drop)
    }

    async fn outcome(&mut self) -> Result<ResultPacket, Fault> {
        let status = match self.ready.take() {
            Some(status) => status,
            None => self.sender.call(self.sender.client.wait_until_ready(&self.id)).await?.into(),
        };
        (self.id, self.question_seen) = (status.id.clone(), status.open_question);
        match status.state() {
            HandoffState::Completed if status.is_erased => {
                Err(Fault::Misfit("the result was erased".into()))
            }
            HandoffState::Completed => Ok(*status.result.unwrap_or_default()),
            HandoffState::NeedsInput => Err(Fault::NeedsInput(status)),
            HandoffState::Partial => Err(Fault::Partial(status)),
            HandoffState::Canceled => Err(Fault::Canceled(status)),
            _ => Err(Fault::Failed(status)),
        }
    }

    fn origin(&self) -> Origin {
        Origin(self.sender.client.clone(), self.id.clone())
    }
}
