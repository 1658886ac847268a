//! Whom the tools call: the services in this process, or a server over gRPC.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use prost::Message;
use tokio::sync::Mutex;

use crate::{
    client::Client,
    contract::{
        error::{Error, Result},
        proto::v1::*,
    },
    domain::auth::Caller,
    service::{Owner, Request, Services},
};

pub enum Backend {
    Services(Arc<Services>, Arc<Caller>),
    Remote(Client, Mutex<Tokens>),
}

/// The tokens of so many leases are kept after their end, for a repeat of the call that ended one.
const ENDED_KEPT: usize = 64;

/// The lease token of each work id.
#[derive(Default)]
pub struct Tokens {
    held: HashMap<String, String>,
    ended: VecDeque<(String, String)>,
}

macro_rules! calls {
    ($($method:ident($request:ty) -> $response:ty;)*) => {
        impl Backend {$(
            pub async fn $method(&self, request: $request) -> Result<$response> {
                match self {
                    Self::Services(services, caller) => request.handle(services, caller).await,
                    Self::Remote(client, _) => client.$method(request).await,
                }
            }
        )*}
    };
}

calls! {
    list_agents(ListAgentsRequest) -> ListAgentsResponse;
    list_handoffs(ListHandoffsRequest) -> ListHandoffsResponse;
    get_status(GetStatusRequest) -> GetStatusResponse;
    provide_input(ProvideInputRequest) -> ProvideInputResponse;
    cancel_handoff(CancelHandoffRequest) -> CancelHandoffResponse;
    receive_handoff(ReceiveHandoffRequest) -> ReceiveHandoffResponse;
    report_progress(ReportProgressRequest) -> ReportProgressResponse;
    submit_result(SubmitResultRequest) -> SubmitResultResponse;
    release_handoff(ReleaseHandoffRequest) -> ReleaseHandoffResponse;
}

impl Backend {
    /// The door cannot tell new work from other calls, so room for it is found here.
    pub async fn send_handoff(&self, request: SendHandoffRequest) -> Result<SendHandoffResponse> {
        match self {
            Self::Services(services, caller) => {
                let mut intake = services.admission.intake(Owner::of(caller), true)?;
                intake.count(request.encoded_len())?;
                intake.run(services.sending.send_handoff(caller, request)).await
            }
            Self::Remote(client, _) => client.send_handoff(request).await,
        }
    }

    /// Names a lease without giving its token to a model.
    pub async fn work_id(&self, delivery: &Delivery) -> String {
        let token = &delivery.lease().token;
        match self {
            Self::Services(services, _) => services.identity.lease_name(token),
            Self::Remote(_, tokens) => {
                let id = format!("{}.{:x}", delivery.handoff().id, rand::random::<u32>());
                tokens.lock().await.held.insert(id.clone(), token.clone());
                id
            }
        }
    }

    pub async fn lease_token(&self, work_id: &str) -> Result<String> {
        let unknown = || Error::invalid("work_id", "is not from take_work");
        match self {
            Self::Remote(_, tokens) => {
                let Tokens { held, ended } = &*tokens.lock().await;
                let ended = ended.iter().find(|(id, _)| id == work_id).map(|(_, token)| token);
                held.get(work_id).or(ended).cloned().ok_or_else(unknown)
            }
            Self::Services(services, caller) => {
                services.identity.lease_named(caller, work_id).await
            }
        }
    }

    pub async fn note_end(&self, work_id: &str) {
        if let Self::Remote(_, tokens) = self {
            let Tokens { held, ended } = &mut *tokens.lock().await;
            held.remove_entry(work_id).into_iter().for_each(|entry| ended.push_front(entry));
            ended.truncate(ENDED_KEPT);
        }
    }

    pub fn now_ms(&self) -> i64 {
        match self {
            Self::Services(services, _) => services.clock.now_ms(),
            Self::Remote(..) => jiff::Timestamp::now().as_millisecond(),
        }
    }

    pub async fn release_all(&self) {
        let Self::Remote(client, tokens) = self else { return };
        let client = client.with_patience(Duration::from_secs(1));
        for (_, lease_token) in tokens.lock().await.held.drain() {
            let note = "the MCP client has left".into();
            // A lease that cannot be given back runs out.
            _ = client
                .release_handoff(ReleaseHandoffRequest { lease_token, note, ..Default::default() })
                .await;
        }
    }
}
