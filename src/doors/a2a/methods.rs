//! A2A's eleven methods, as calls to the services.

use std::sync::Arc;

use a2a::*;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message as _;

use super::{
    Call, card,
    fault::{Answer, Fault},
};
use crate::{
    contract::{
        error::Error,
        packet::a2a::{
            ATTACHMENTS, EXTENSION, Snapshot, Updates, answer_in, message_key, send_in, state_of,
        },
        proto::{
            time::timestamp_ms,
            v1::{self, ErrorReason, Handoff, HandoffState},
        },
    },
    domain::stored::PushTarget,
    doors::ingress::add_trace,
    service::Services,
};

pub type Events = BoxStream<'static, Answer<StreamResponse>>;

fn history_length(length: Option<i32>) -> Answer<Option<i32>> {
    match length {
        Some(..0) => Err(Error::invalid("historyLength", "cannot be negative").into()),
        _ => Ok(length),
    }
}

impl Call {
    fn services(&self) -> &Arc<Services> {
        &self.door.services
    }

    async fn task(&self, id: &str) -> Answer<Snapshot> {
        Ok(self.services().queries.task(&self.caller, &self.agent, id, &self.url).await?)
    }

    /// Few clients follow a link with their credentials, so small files come within the task.
    async fn with_files(&self, mut snapshot: Snapshot) -> Snapshot {
        self.services().files.inline_result(&self.caller, &mut snapshot.handoff).await;
        snapshot.streamed.retain(|artifact| self.shows(&artifact.id));
        snapshot
    }

    /// Clients of 0.3 join all artifacts, and would show streamed text again in the output.
    fn shows(&self, artifact_id: &str) -> bool {
        !(self.is_v03 && artifact_id == "text")
    }

    fn warned(&self, mut task: Task) -> Task {
        if let Some(warning) = self.warning.get() {
            let ours =
                task.metadata.get_or_insert_default().entry(EXTENSION.to_owned()).or_default();
            ours["warning"] = warning.as_str().into();
        }
        task
    }

    pub async fn send_message(
        self: Arc<Self>,
        request: SendMessageRequest,
    ) -> Answer<SendMessageResponse> {
        let configuration = request.configuration.as_ref();
        let length = history_length(configuration.and_then(|given| given.history_length))?;
        let is_immediate =
            configuration.is_some_and(|given| given.return_immediately == Some(true));
        let _wait = (!is_immediate)
            .then(|| self.services().queries.begin_task_wait(&self.caller))
            .transpose()?;
        let id = self.take(request).await?.id;
        let snapshot = if is_immediate {
            self.task(&id).await?
        } else {
            self.services().queries.task_when_ready(&self.caller, &id, &self.url).await?
        };
        Ok(SendMessageResponse::Task(self.warned(self.with_files(snapshot).await.task(length)?)))
    }

    pub async fn send_streaming_message(
        self: Arc<Self>,
        request: SendMessageRequest,
    ) -> Answer<Events> {
        let length =
            history_length(request.configuration.as_ref().and_then(|given| given.history_length))?;
        // The stream takes a permit of its own. This one only makes sure that a refusal leaves no task.
        self.services().queries.begin_task_wait(&self.caller)?;
        let taken = self.take(request).await?;
        let mut snapshot = self.task(&taken.id).await?;
        // The stream starts where the message left the task, so that a quick worker's progress is in it.
        if !taken.state().is_ready() && taken.last_sequence < snapshot.handoff.last_sequence {
            let Handoff { envelope, mut dialogue, .. } = snapshot.handoff;
            dialogue
                .retain(|turn| turn.time.map(timestamp_ms) <= taken.state_time.map(timestamp_ms));
            dialogue.pop_if(|turn| !turn.is_answer);
            if taken.start_time.is_none() {
                snapshot.streamed.clear();
            }
            snapshot.handoff = Handoff { envelope, dialogue, ..taken };
        }
        self.follow(snapshot, length, HandoffState::is_ready).await
    }

    pub async fn subscribe_to_task(
        self: Arc<Self>,
        request: SubscribeToTaskRequest,
    ) -> Answer<Events> {
        let snapshot = self.task(&request.id).await?;
        if snapshot.handoff.is_final {
            return Err(
                A2AError::unsupported_operation("the task has ended: get it instead").into()
            );
        }
        // In 0.3 every stream ends at a question.
        let ends = if self.is_v03 { HandoffState::is_ready } else { HandoffState::is_final };
        self.follow(snapshot, None, ends).await
    }

    async fn follow(
        self: Arc<Self>,
        snapshot: Snapshot,
        length: Option<i32>,
        ends: fn(HandoffState) -> bool,
    ) -> Answer<Events> {
        let snapshot = self.with_files(snapshot).await;
        let first = stream::iter([Ok(StreamResponse::Task(self.warned(snapshot.task(length)?)))]);
        if ends(snapshot.handoff.state()) {
            return Ok(first.boxed());
        }
        let request = v1::StreamProgressRequest {
            handoff_id: snapshot.handoff.id.clone(),
            after_sequence: snapshot.handoff.last_sequence,
            view: 0,
        };
        let events = self.services().queries.stream_progress(&self.caller, request).await?;
        let batches = stream::try_unfold(
            Some((self, events, Updates::after(&snapshot))),
            move |open| async move {
                let Some((call, mut events, mut updates)) = open else { return Ok(None) };
                let Some(response) = events.try_next().await? else { return Ok(None) };
                let mut batch = match &response.event {
                    Some(event) if event.state().is_final() => updates
                        .at_end(&call.with_files(call.task(&event.handoff_id).await?).await)?,
                    Some(event) => updates.of(event),
                    None => Vec::new(),
                };
                batch.retain(|update| !matches!(update, StreamResponse::ArtifactUpdate(it) if !call.shows(&it.artifact.artifact_id)));
                let goes_on = response.event.is_none_or(|event| !ends(event.state()));
                Ok::<_, Fault>(Some((
                    stream::iter(batch).map(Ok),
                    goes_on.then_some((call, events, updates)),
                )))
            },
        );
        Ok(first.chain(batches.try_flatten()).boxed())
    }

    /// Starts a task or answers its question, and gives the handoff as that left it.
    async fn take(&self, mut request: SendMessageRequest) -> Answer<Handoff> {
        let push =
            request.configuration.take().and_then(|given| given.task_push_notification_config);
        let target = push.map(|config| self.push_target(&config)).transpose()?;
        let handoff = match request.message.task_id.as_deref().filter(|id| !id.is_empty()) {
            Some(id) => {
                // A message that is refused must leave no answer behind.
                if let Some(target) = &target {
                    self.services()
                        .outbox
                        .check_push_limit(&self.caller, &self.agent, id, target)
                        .await?;
                }
                self.answer(id, &request.message).await?
            }
            None => {
                let (sender, agent) = (self.caller.name.clone(), self.agent.clone());
                let reading =
                    tokio::task::spawn_blocking(move || send_in(&request, &sender, &agent));
                let mut send = reading.await.map_err(Error::internal)??;
                add_trace(&mut send, &self.headers);
                let artifacts =
                    send.envelope_mut().state.iter_mut().flat_map(|state| &mut state.artifacts);
                let attached = artifacts
                    .filter(|artifact| artifact.id == ATTACHMENTS)
                    .flat_map(|it| &mut it.parts)
                    .collect();
                self.services().files.store_parts(&self.caller, attached).await?;
                let sent = self.services().sending.send_handoff(&self.caller, send).await?;
                if let Some(warning) =
                    sent.warnings.into_iter().find(v1::SendWarning::is_about_signature)
                {
                    _ = self.warning.set(warning.message);
                }
                sent.handoff
            }
        }
        .unwrap_or_default();
        if let Some(target) = target {
            self.services()
                .outbox
                .set_push_target(
                    &self.caller,
                    &self.agent,
                    &handoff.id,
                    &target.id.clone(),
                    Some(target),
                )
                .await?;
        }
        Ok(handoff)
    }

    async fn answer(&self, task_id: &str, message: &Message) -> Answer<Option<Handoff>> {
        let (turn, handoff) = (
            v1::DialogueTurn { parts: answer_in(message)?, ..Default::default() },
            self.task(task_id).await?.handoff,
        );
        if message
            .context_id
            .as_deref()
            .is_some_and(|given| !["", handoff.context_id()].contains(&given))
        {
            return Err(Error::invalid("message.contextId", "is not the task's").into());
        }
        let mut request = v1::ProvideInputRequest {
            // With no question open, only a repeat gets through.
            question_number: handoff.open_question.max(1),
            handoff_id: handoff.id,
            request_id: message_key(&message.message_id, &turn),
            parts: turn.parts,
            ..Default::default()
        };
        self.services().files.store_parts(&self.caller, request.parts.iter_mut().collect()).await?;
        Ok(self.services().sending.provide_input(&self.caller, request).await?.handoff)
    }

    pub async fn get_task(self: Arc<Self>, request: GetTaskRequest) -> Answer<Task> {
        let length = history_length(request.history_length)?;
        Ok(self.with_files(self.task(&request.id).await?).await.task(length)?)
    }

    pub async fn list_tasks(
        self: Arc<Self>,
        request: ListTasksRequest,
    ) -> Answer<ListTasksResponse> {
        let (length, page_size) = (
            history_length(request.history_length)?,
            self.page_size.or(request.page_size).unwrap_or(50),
        );
        if !(1..=100).contains(&page_size) {
            return Err(Error::invalid("pageSize", "must be from 1 to 100").into());
        }
        let read_token = |token: &str| {
            let place = token
                .split_once('.')
                .and_then(|(ms, id)| Some((ms.parse::<i64>().ok()?, id.to_owned())));
            place.ok_or_else(|| Error::invalid("pageToken", "is not from this list"))
        };
        let last = request
            .page_token
            .as_deref()
            .filter(|token| !token.is_empty())
            .map(read_token)
            .transpose()?;
        let since_ms =
            request.status_timestamp_after.map_or(i64::MIN, |time| time.timestamp_millis());
        let wanted = request.status.filter(|state| *state != TaskState::Unspecified);
        let handoffs = self
            .services()
            .queries
            .tasks(&self.caller, &self.agent, request.context_id.unwrap_or_default())
            .await?;
        let matching = handoffs
            .into_iter()
            .filter(|handoff| wanted.as_ref().is_none_or(|wanted| *wanted == state_of(handoff)));
        let mut places: Vec<_> = matching
            .map(|handoff| (handoff.state_time.map_or(0, timestamp_ms), handoff.id))
            .filter(|(ms, _)| *ms >= since_ms)
            .collect();
        places.sort_unstable_by(|a, b| b.cmp(a));

        let total_size = places.len() as i32;
        let mut page = ListTasksResponse {
            tasks: Vec::new(),
            next_page_token: String::new(),
            page_size,
            total_size,
        };
        let (mut bytes, mut token) = (0, String::new());
        for (ms, id) in
            places.into_iter().filter(|place| last.as_ref().is_none_or(|last| place < last))
        {
            let snapshot = self.task(&id).await?;
            bytes += snapshot.handoff.encoded_len()
                + snapshot.streamed.iter().map(|artifact| artifact.encoded_len()).sum::<usize>();
            if page.tasks.len() == page_size as usize
                || (bytes > self.services().limits.max_message_bytes / 2 && !page.tasks.is_empty())
            {
                page.next_page_token = token;
                break;
            }
            let task = snapshot.task(length)?;
            page.tasks.push(Task {
                artifacts: task.artifacts.filter(|_| request.include_artifacts == Some(true)),
                ..task
            });
            token = format!("{ms}.{id}");
        }
        Ok(page)
    }

    pub async fn cancel_task(self: Arc<Self>, request: CancelTaskRequest) -> Answer<Task> {
        let id = self.task(&request.id).await?.handoff.id;
        let cancel = v1::CancelHandoffRequest { handoff_id: id.clone(), ..Default::default() };
        match self.services().sending.cancel_handoff(&self.caller, cancel).await {
            Err(error) if error.reason() == ErrorReason::WrongState => {
                Err(A2AError::task_not_cancelable(&id).into())
            }
            Err(error) => Err(error.into()),
            Ok(_) => Ok(self.task(&id).await?.task(None)?),
        }
    }

    fn require_pushes(&self) -> Answer<()> {
        if self.services().outbox.can_push() {
            Ok(())
        } else {
            Err(A2AError::push_notification_not_supported().into())
        }
    }

    fn push_target(&self, config: &TaskPushNotificationConfig) -> Answer<PushTarget> {
        self.require_pushes()?;
        Ok(PushTarget {
            is_v03: self.is_v03,
            ..self.services().outbox.push_target(config, &self.url)?
        })
    }

    async fn push_configs(&self, task_id: &str) -> Answer<Vec<TaskPushNotificationConfig>> {
        self.require_pushes()?;
        Ok(self.services().outbox.push_configs(&self.caller, &self.agent, task_id).await?)
    }

    pub async fn create_push_config(
        self: Arc<Self>,
        config: TaskPushNotificationConfig,
    ) -> Answer<TaskPushNotificationConfig> {
        self.push_configs(&config.task_id).await?;
        let target = self.push_target(&config)?;
        let id = target.id.clone();
        self.services()
            .outbox
            .set_push_target(&self.caller, &self.agent, &config.task_id, &id, Some(target))
            .await?;
        self.get_push_config(GetTaskPushNotificationConfigRequest {
            task_id: config.task_id,
            id,
            tenant: None,
        })
        .await
    }

    pub async fn get_push_config(
        self: Arc<Self>,
        request: GetTaskPushNotificationConfigRequest,
    ) -> Answer<TaskPushNotificationConfig> {
        let found = self.push_configs(&request.task_id).await?.into_iter().find(|config| {
            config.id.as_ref() == Some(&request.id) || (self.is_v03 && request.id.is_empty())
        });
        found.ok_or_else(|| {
            A2AError::new(error_code::TASK_NOT_FOUND, "the task has no such push configuration")
                .into()
        })
    }

    pub async fn list_push_configs(
        self: Arc<Self>,
        request: ListTaskPushNotificationConfigsRequest,
    ) -> Answer<ListTaskPushNotificationConfigsResponse> {
        let mut configs = self.push_configs(&request.task_id).await?;
        configs.retain(|config| config.id > request.page_token);
        let size =
            request.page_size.filter(|size| *size > 0).map_or(usize::MAX, |size| size as usize);
        let has_more = configs.len() > size;
        configs.truncate(size);
        let next_page_token = configs.last().filter(|_| has_more).and_then(|last| last.id.clone());
        Ok(ListTaskPushNotificationConfigsResponse { configs, next_page_token })
    }

    pub async fn delete_push_config(
        self: Arc<Self>,
        request: DeleteTaskPushNotificationConfigRequest,
    ) -> Answer<()> {
        self.require_pushes()?;
        Ok(self
            .services()
            .outbox
            .set_push_target(&self.caller, &self.agent, &request.task_id, &request.id, None)
            .await?)
    }

    pub async fn get_extended_agent_card(
        self: Arc<Self>,
        _: GetExtendedAgentCardRequest,
    ) -> Answer<AgentCard> {
        let agent = self.services().queries.agent_on_card(Some(&self.caller), &self.agent).await?;
        Ok(card::of(&agent, &self.door, &self.url, true)?)
    }
}
