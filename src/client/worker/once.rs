//! Runs a future unless its result is saved, and saves it.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use serde::{Serialize, de::DeserializeOwned};

use super::{Job, TaskError};
use crate::{
    client::typed::{
        Fault, File,
        keys::{SCOPE, Scope},
        values,
    },
    contract::proto::v1::{BeginOnceRequest, FinishOnceRequest},
};

impl Job {
    /// Gives the result that is saved under the name. With none, it runs `work` and saves that.
    /// A name can be used once in a run. Tasks that `work` spawns give their sends keys.
    pub async fn once<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, TaskError>>,
    ) -> Result<T, TaskError> {
        self.saved(name, false, work).await
    }

    /// The same for a side effect. If an earlier run began it and saved nothing, it does not run again,
    /// and the error [says so](TaskError::may_have_run).
    pub async fn at_most_once<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, TaskError>>,
    ) -> Result<T, TaskError> {
        self.saved(name, true, work).await
    }

    async fn saved<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        at_most_once: bool,
        work: impl Future<Output = Result<T, TaskError>>,
    ) -> Result<T, TaskError> {
        self.0.unless_stopped()?;
        let begin = BeginOnceRequest { name: name.into(), at_most_once, ..Default::default() };
        let mut json = self.0.record(self.client().begin_once(begin)).await?.value_json;
        if json.is_empty() {
            let scope = Arc::new(Scope {
                name: name.into(),
                outer: Scope::all().into_iter().next(),
                ..Scope::default()
            });
            let written = SCOPE.scope(scope.clone(), work).await.map(|value| values::write(&value));
            let saved = match written {
                Ok(written) => self.save(name, written).await,
                Err(error) => Err(error),
            };
            if saved.as_ref().is_err_and(|error| !at_most_once || did_nothing(error, &scope)) {
                let withdrawal =
                    FinishOnceRequest { name: name.into(), withdraw: true, ..Default::default() };
                // The work's own error says more than one from here would.
                _ = self.0.record(self.client().finish_once(withdrawal)).await;
            }
            json = saved.map_err(TaskError::leaving_once)?;
            scope.is_saved.store(true, Relaxed);
        }
        // Every run reads the saved text, so that all see the same value.
        let unread = |cause| {
            TaskError::new(
                "result_not_read",
                format!("the result of {name:?} cannot be read: {cause}"),
            )
        };
        values::read(&json, &self.0.origin()).map_err(|cause| unread(cause).retryable(false))
    }

    async fn save(
        &self,
        name: &str,
        written: Result<(String, Vec<File>), Fault>,
    ) -> Result<String, TaskError> {
        let saving = async {
            let json = self.0.stored(written?).await?;
            let finish = FinishOnceRequest {
                name: name.into(),
                value_json: json.clone(),
                ..Default::default()
            };
            self.0.record(self.client().finish_once(finish)).await.map(|_| json)
        };
        saving.await.map_err(|cause| match cause {
            Fault::Stopped => cause.into(),
            _ => TaskError::new(
                "result_not_saved",
                format!("the result of {name:?} cannot be saved: {cause}"),
            )
            .retryable(false),
        })
    }
}

fn did_nothing(error: &TaskError, scope: &Scope) -> bool {
    let says_so =
        !error.is_from_once && (error.retry_after.is_some() || error.retryable == Some(true));
    let was_held_back = scope.was_held_back.load(Relaxed)
        && matches!(error.fault(), Some(Fault::Denied(..) | Fault::Stopped));
    says_so || (was_held_back && !scope.has_tool_call.load(Relaxed))
}
