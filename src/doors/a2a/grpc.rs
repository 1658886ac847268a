//! The gRPC binding. A request's tenant names the agent.

use std::sync::Arc;

use a2a_pb::{
    pbconv::*,
    proto::{
        a2a_service_server::{A2aService, A2aServiceServer},
        *,
    },
};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, codec::CompressionEncoding::Gzip, service::Routes};

use super::{
    Call,
    fault::{Answer, Fault},
    methods::Events,
    version,
};
use crate::{contract::error::Error, domain::auth::Caller, doors::ingress::Door};

struct Service(Door);

pub fn routes(door: Door) -> Routes {
    let max_bytes = door.services.limits.max_message_bytes;
    Routes::new(
        A2aServiceServer::new(Service(door))
            .accept_compressed(Gzip)
            .max_decoding_message_size(max_bytes),
    )
}

impl Service {
    async fn open<M>(&self, request: Request<M>, tenant: fn(&M) -> &str) -> Answer<(Arc<Call>, M)> {
        let (metadata, mut extensions, message) = request.into_parts();
        let (headers, services) = (metadata.into_headers(), &self.0.services);
        let version = version::asked(&headers, None);
        version::require_current(&version)?;
        let caller: Arc<Caller> =
            extensions.remove().ok_or_else(|| Error::internal("a call passed no gate"))?;
        let agent = match tenant(&message) {
            "" => services
                .queries
                .only_fellow(&caller)
                .ok_or_else(|| Error::invalid("tenant", "must name the agent"))?,
            name => services.queries.agent_on_card(Some(&caller), name).await?.name.clone(),
        };
        Ok((
            Arc::new(Call {
                url: self.0.site.http_beside(extensions.get()),
                is_v03: false,
                version,
                page_size: None,
                warning: Default::default(),
                door: self.0.clone(),
                caller,
                agent,
                headers,
            }),
            message,
        ))
    }
}

type Stream = BoxStream<'static, Result<StreamResponse, Status>>;

fn stream(events: Events) -> Stream {
    events.map_ok(|event| to_proto_stream_response(&event)).map_err(Status::from).boxed()
}

fn message(request: &SendMessageRequest) -> Answer<a2a::SendMessageRequest> {
    from_proto_send_message_request(request)
        .map_err(|fault| Fault::from(Error::invalid(&fault.field, fault.description)))
}

fn list(request: &ListTasksRequest) -> Answer<a2a::ListTasksRequest> {
    TaskState::try_from(request.status)
        .map_err(|_| Error::invalid("status", "is no state of a task"))?;
    Ok(a2a::ListTasksRequest {
        page_size: request.page_size,
        ..from_proto_list_tasks_request(request)
    })
}

macro_rules! serve {
    ($($rpc:ident($request:ty) -> $response:ty = $method:ident(|$given:ident| $read:expr) |$answer:ident| $write:expr;)*) => {
        #[tonic::async_trait]
        impl A2aService for Service {
            type SendStreamingMessageStream = Stream;
            type SubscribeToTaskStream = Stream;
            $(async fn $rpc(&self, request: Request<$request>) -> Result<Response<$response>, Status> {
                let (call, $given) = self.open(request, |request| &request.tenant).await?;
                call.$method($read).await.map(|$answer| Response::new($write)).map_err(Status::from)
            })*
        }
    };
}

serve! {
    send_message(SendMessageRequest) -> SendMessageResponse
        = send_message(|given| message(&given)?) |answer| to_proto_send_message_response(&answer);
    send_streaming_message(SendMessageRequest) -> Stream
        = send_streaming_message(|given| message(&given)?) |answer| stream(answer);
    get_task(GetTaskRequest) -> Task
        = get_task(|given| from_proto_get_task_request(&given)) |answer| to_proto_task(&answer);
    list_tasks(ListTasksRequest) -> ListTasksResponse
        = list_tasks(|given| list(&given)?) |answer| to_proto_list_tasks_response(&answer);
    cancel_task(CancelTaskRequest) -> Task
        = cancel_task(|given| from_proto_cancel_task_request(&given)) |answer| to_proto_task(&answer);
    subscribe_to_task(SubscribeToTaskRequest) -> Stream
        = subscribe_to_task(|given| from_proto_subscribe_to_task_request(&given)) |answer| stream(answer);
    create_task_push_notification_config(TaskPushNotificationConfig) -> TaskPushNotificationConfig
        = create_push_config(|given| from_proto_task_push_notification_config(&given))
        |answer| to_proto_task_push_notification_config(&answer);
    get_task_push_notification_config(GetTaskPushNotificationConfigRequest) -> TaskPushNotificationConfig
        = get_push_config(|given| from_proto_get_task_push_notification_config_request(&given))
        |answer| to_proto_task_push_notification_config(&answer);
    list_task_push_notification_configs(ListTaskPushNotificationConfigsRequest) -> ListTaskPushNotificationConfigsResponse
        = list_push_configs(|given| from_proto_list_task_push_notification_configs_request(&given))
        |answer| to_proto_list_task_push_notification_configs_response(&answer);
    delete_task_push_notification_config(DeleteTaskPushNotificationConfigRequest) -> ()
        = delete_push_config(|given| from_proto_delete_task_push_notification_config_request(&given)) |answer| answer;
    get_extended_agent_card(GetExtendedAgentCardRequest) -> AgentCard
        = get_extended_agent_card(|given| from_proto_get_extended_agent_card_request(&given)) |answer| to_proto_agent_card(&answer);
}
