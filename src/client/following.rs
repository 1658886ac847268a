//! Following a handoff for longer than one call lasts.

use std::time::Instant;

use futures_util::{Stream, TryStreamExt, stream};
use prost::Message;
use tonic::{Status, Streaming, codegen::http::uri::PathAndQuery};
use tonic_prost::ProstCodec;

use super::{
    Client,
    calls::{IDLE, SILENCE, within},
    failure,
    retry::Retries,
};
use crate::contract::{
    error::Result,
    proto::{time::duration, v1::*},
};

/// Under the idle timeout of common proxies, and under the server's default limit.
const WAIT_MS: i64 = 25_000;

impl Client {
    /// A handoff's events, up to the one that ends it. A stream that breaks is resumed, without gap
    /// or repeat. Keepalives are left out.
    pub fn stream_progress(
        &self,
        request: StreamProgressRequest,
    ) -> impl Stream<Item = Result<HandoffEvent>> + Send + use<> {
        self.resuming(request).map_ok(|response| response.event.unwrap_or_default())
    }

    /// The events of a handoff and its descendants, until all have ended. It resumes like
    /// [`Self::stream_progress`].
    pub fn stream_tree(
        &self,
        request: StreamTreeRequest,
    ) -> impl Stream<Item = Result<StreamTreeResponse>> + Send + use<> {
        self.resuming(request)
    }

    /// The messages of a stream that is opened again whenever it breaks.
    pub(super) fn resuming<R: Resumable>(
        &self,
        request: R,
    ) -> impl Stream<Item = Result<R::Response>> + Send + use<R> {
        let cursor =
            Cursor { client: self.clone(), request, open: None, was_open: false, token: None };
        stream::try_unfold(cursor, |mut cursor| async {
            Ok(cursor.next().await?.map(|response| (response, cursor)))
        })
    }

    /// Calls `AdminService.ExportAudit`. An export that breaks cannot be resumed: ask for it again.
    pub async fn export_audit(
        &self,
        request: ExportAuditRequest,
    ) -> Result<impl Stream<Item = Result<AuditEntry>> + Send + use<>> {
        let mut retries = Retries::new(self);
        let entries = loop {
            match self.open_stream("/baton.v1.AdminService/ExportAudit", request.clone()).await {
                Ok(entries) => break entries,
                Err(status) => retries.pause_after(&status).await?,
            }
        };
        let address = self.link.address.clone();
        let error = move |status| {
            failure::from_server(&status)
                .unwrap_or_else(|| failure::from_elsewhere(&status, &address))
        };
        Ok(entries
            .map_ok(|response: ExportAuditResponse| response.entry.unwrap_or_default())
            .map_err(error))
    }

    async fn open_stream<Request, Response>(
        &self,
        path: &'static str,
        request: Request,
    ) -> Result<Streaming<Response>, Status>
    where
        Request: Message + 'static,
        Response: Message + Default + 'static,
    {
        let (mut grpc, path) = (self.grpc().await?, PathAndQuery::from_static(path));
        Ok(grpc
            .server_streaming(self.request(request), path, ProstCodec::default())
            .await?
            .into_inner())
    }

    /// Waits, for as long as it takes, until a handoff has ended or has a question.
    pub async fn wait_until_ready(&self, handoff_id: &str) -> Result<Handoff> {
        loop {
            let request = |wait| GetStatusRequest {
                handoff_id: handoff_id.to_owned(),
                wait,
                ..Default::default()
            };
            let handoff = self
                .waiting(|wait| self.get_status(request(wait)))
                .await?
                .handoff
                .unwrap_or_default();
            if handoff.state().is_ready() {
                return Ok(handoff);
            }
        }
    }

    /// Makes a call with a long wait, or with the longest that the server allows.
    pub(crate) async fn waiting<T, Call>(
        &self,
        call: impl Fn(Option<prost_types::Duration>) -> Call,
    ) -> Result<T>
    where
        Call: Future<Output = Result<T>>,
    {
        match call(Some(duration(WAIT_MS))).await {
            Err(error)
                if error.metadata().get("limit").is_some_and(|limit| limit == "max_wait") =>
            {
                let maximum = error
                    .metadata()
                    .get("maximum")
                    .and_then(|text| humantime::parse_duration(text).ok());
                call(Some(maximum.and_then(|maximum| maximum.try_into().ok()).ok_or(error)?)).await
            }
            outcome => outcome,
        }
    }
}

/// The request of a stream that can go on where it broke.
pub(super) trait Resumable: Message + Clone + 'static {
    const PATH: &str;
    type Response: Message + Default + 'static;

    /// Has the request ask for what follows a response. Says whether that was more than a keepalive.
    fn advance(&mut self, response: &Self::Response) -> bool;
}

impl Resumable for StreamProgressRequest {
    const PATH: &str = "/baton.v1.HandoffService/StreamProgress";
    type Response = StreamProgressResponse;

    fn advance(&mut self, response: &Self::Response) -> bool {
        response.event.as_ref().inspect(|event| self.after_sequence = event.sequence).is_some()
    }
}

impl Resumable for StreamTreeRequest {
    const PATH: &str = "/baton.v1.HandoffService/StreamTree";
    type Response = StreamTreeResponse;

    fn advance(&mut self, response: &Self::Response) -> bool {
        self.after_cursor.clone_from(&response.cursor);
        response.event.is_some()
    }
}

struct Cursor<R: Resumable> {
    client: Client,
    request: R,
    open: Option<Streaming<R::Response>>,
    /// The last try got as far as the stream.
    was_open: bool,
    /// What the token file held when the stream was opened.
    token: Option<tonic::metadata::AsciiMetadataValue>,
}

impl<R: Resumable> Cursor<R> {
    async fn next(&mut self) -> Result<Option<R::Response>> {
        let client = self.client.clone();
        let mut retries = Retries::new(&client);
        if self.open.is_some() {
            retries.token = self.token.take();
        }
        loop {
            // Silence for longer than keepalives take means a dead connection.
            let started = Instant::now();
            match within(2 * SILENCE, self.message()).await {
                Ok(None) => return Ok(None),
                Ok(Some(response)) => {
                    retries.succeeded();
                    if self.request.advance(&response) {
                        self.token = retries.token;
                        return Ok(Some(response));
                    }
                }
                // A proxy with a shorter idle timeout than the keepalives' has cut it.
                Err(status)
                    if self.was_open
                        && started.elapsed() >= IDLE
                        && failure::from_server(&status).is_none() =>
                {
                    retries.succeeded()
                }
                Err(status) => retries.pause_after(&status).await?,
            }
        }
    }

    /// The stream is kept only while it works.
    async fn message(&mut self) -> Result<Option<R::Response>, Status> {
        self.was_open = false;
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.client.open_stream(R::PATH, self.request.clone()).await?,
        };
        self.was_open = true;
        let message = open.message().await?;
        self.open = Some(open);
        Ok(message)
    }
}
