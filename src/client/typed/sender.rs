//! Who sends: a client, or a job.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Fault, keys::Keys};
use crate::{client::Client, contract::error::Error};

#[derive(Clone)]
pub struct Sender {
    pub client: Client,
    pub parent: Option<Parent>,
}

#[derive(Clone)]
pub struct Parent {
    pub keys: Arc<Keys>,
    pub stop: CancellationToken,
    pub has_delegated: CancellationToken,
}

impl Sender {
    pub async fn call<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Fault> {
        match &self.parent {
            Some(parent) => {
                Ok(parent.stop.run_until_cancelled(call).await.ok_or(Fault::Stopped)??)
            }
            None => Ok(call.await?),
        }
    }
}
