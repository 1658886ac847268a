//! The contract's unary RPCs, for the macros that write the client and the gRPC door.

/// Calls `$callback! { Service: method(Rpc, Request, Response) [fields]; ... }` for one service.
/// The fields are the one that makes a repeat safe and the one that waits, where a request has them.
macro_rules! unary_rpcs {
    (HandoffService, $callback:ident) => {
        $callback! { HandoffService:
            send_handoff(SendHandoff, SendHandoffRequest, SendHandoffResponse) [key idempotency_key] [wait wait];
            get_status(GetStatus, GetStatusRequest, GetStatusResponse) [] [wait wait];
            wait_for_handoffs(WaitForHandoffs, WaitForHandoffsRequest, WaitForHandoffsResponse) [] [wait wait];
            list_handoffs(ListHandoffs, ListHandoffsRequest, ListHandoffsResponse) [] [];
            provide_input(ProvideInput, ProvideInputRequest, ProvideInputResponse) [key request_id] [];
            cancel_handoff(CancelHandoff, CancelHandoffRequest, CancelHandoffResponse) [key request_id] [];
            redrive_handoff(RedriveHandoff, RedriveHandoffRequest, RedriveHandoffResponse) [key request_id] [];
            receive_handoff(ReceiveHandoff, ReceiveHandoffRequest, ReceiveHandoffResponse) [key request_id] [wait wait];
            acknowledge_handoff(AcknowledgeHandoff, AcknowledgeHandoffRequest, AcknowledgeHandoffResponse) [key request_id] [];
            report_progress(ReportProgress, ReportProgressRequest, ReportProgressResponse) [key request_id] [];
            submit_result(SubmitResult, SubmitResultRequest, SubmitResultResponse) [key request_id] [];
            transfer_handoff(TransferHandoff, TransferHandoffRequest, TransferHandoffResponse) [key request_id] [];
            authorize_tool_call(AuthorizeToolCall, AuthorizeToolCallRequest, AuthorizeToolCallResponse) [key call_id] [];
            list_permitted_tools(ListPermittedTools, ListPermittedToolsRequest, ListPermittedToolsResponse) [] [];
            release_handoff(ReleaseHandoff, ReleaseHandoffRequest, ReleaseHandoffResponse) [key request_id] [];
            begin_once(BeginOnce, BeginOnceRequest, BeginOnceResponse) [key request_id] [];
            finish_once(FinishOnce, FinishOnceRequest, FinishOnceResponse) [key request_id] [];
            add_usage(AddUsage, AddUsageRequest, AddUsageResponse) [key request_id] [];
        }
    };
    (AgentService, $callback:ident) => {
        $callback! { AgentService:
            describe_agent(DescribeAgent, DescribeAgentRequest, DescribeAgentResponse) [key request_id] [];
            get_schema(GetSchema, GetSchemaRequest, GetSchemaResponse) [] [];
            list_schemas(ListSchemas, ListSchemasRequest, ListSchemasResponse) [] [];
            get_webhook_secret(GetWebhookSecret, GetWebhookSecretRequest, GetWebhookSecretResponse) [] [];
            create_console_link(CreateConsoleLink, CreateConsoleLinkRequest, CreateConsoleLinkResponse) [] [];
            get_agent(GetAgent, GetAgentRequest, GetAgentResponse) [] [];
            list_agents(ListAgents, ListAgentsRequest, ListAgentsResponse) [] [];
        }
    };
    (AdminService, $callback:ident) => {
        $callback! { AdminService:
            put_namespace(PutNamespace, PutNamespaceRequest, PutNamespaceResponse) [key request_id] [];
            list_namespaces(ListNamespaces, ListNamespacesRequest, ListNamespacesResponse) [] [];
            create_agent(CreateAgent, CreateAgentRequest, CreateAgentResponse) [key request_id] [];
            delete_agent(DeleteAgent, DeleteAgentRequest, DeleteAgentResponse) [key request_id] [];
            create_token(CreateToken, CreateTokenRequest, CreateTokenResponse) [key request_id] [];
            list_tokens(ListTokens, ListTokensRequest, ListTokensResponse) [] [];
            revoke_token(RevokeToken, RevokeTokenRequest, RevokeTokenResponse) [key request_id] [];
            create_schema(CreateSchema, CreateSchemaRequest, CreateSchemaResponse) [key request_id] [];
            put_agent(PutAgent, PutAgentRequest, PutAgentResponse) [key request_id] [];
            put_role(PutRole, PutRoleRequest, PutRoleResponse) [key request_id] [];
            list_roles(ListRoles, ListRolesRequest, ListRolesResponse) [] [];
            delete_role(DeleteRole, DeleteRoleRequest, DeleteRoleResponse) [key request_id] [];
            list_approvals(ListApprovals, ListApprovalsRequest, ListApprovalsResponse) [] [];
            decide_approval(DecideApproval, DecideApprovalRequest, DecideApprovalResponse) [key request_id] [];
            erase_handoffs(EraseHandoffs, EraseHandoffsRequest, EraseHandoffsResponse) [] [];
            list_public_keys(ListPublicKeys, ListPublicKeysRequest, ListPublicKeysResponse) [] [];
            get_statistics(GetStatistics, GetStatisticsRequest, GetStatisticsResponse) [] [];
            dismiss_handoff(DismissHandoff, DismissHandoffRequest, DismissHandoffResponse) [key request_id] [];
        }
    };
}
pub(crate) use unary_rpcs;
