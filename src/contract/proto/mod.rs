//! Generated code, and small conveniences on it.

pub mod time;
mod usage;
#[cfg(feature = "server")]
pub mod wording;

/// The messages and clients generated from the `baton.v1` contract.
#[allow(clippy::large_enum_variant, missing_docs)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/baton.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/opaque_debug.rs"));
}

/// What is known of each RPC, for the macros that write the client and the gRPC door.
pub mod rpcs {
    include!(concat!(env!("OUT_DIR"), "/rpcs.rs"));
}

/// The contract as a `FileDescriptorSet`.
pub const CONTRACT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/contract.binpb"));

/// The domain of an error's `ErrorInfo`.
pub const ERROR_DOMAIN: &str = "baton";

/// Headers that go with the bearer token.
pub const NAMESPACE_HEADER: &str = "baton-namespace";
pub const ACT_AS_HEADER: &str = "baton-as";

/// What every lease token starts with.
pub const LEASE_PREFIX: &str = "bl_";

/// The actor of events that a timer or a rule caused.
pub const SYSTEM: &str = "baton";

/// An enum value as people write it: `needs_input` for `HANDOFF_STATE_NEEDS_INPUT`.
pub trait Word: Sized {
    fn word(&self) -> String;
}

macro_rules! words {
    ($($name:ident $prefix:literal),*) => {$(
        impl Word for v1::$name {
            fn word(&self) -> String {
                self.as_str_name().trim_start_matches($prefix).to_ascii_lowercase()
            }
        }
    )*};
}
words!(
    HandoffState "HANDOFF_STATE_",
    ApprovalState "APPROVAL_STATE_",
    BreakerState "BREAKER_STATE_",
    BulkAction "BULK_ACTION_",
    DenialReason "DENIAL_REASON_",
    Disposition "DISPOSITION_",
    Right "RIGHT_",
    ToolDecision "TOOL_DECISION_",
    WaitFor "WAIT_FOR_",
    ErrorReason "ERROR_REASON_",
    Classification "CLASSIFICATION_",
    EventReason "EVENT_REASON_",
    Priority "PRIORITY_",
    RecoveryStep "RECOVERY_STEP_",
    RefusalKind "REFUSAL_KIND_",
    RejectionReason "REJECTION_REASON_"
);

impl v1::HandoffState {
    /// Whether a handoff in this state can never change state again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Partial | Self::Failed | Self::Canceled)
    }

    /// Whether the sender has something to act on: an end or a question.
    pub(crate) fn is_ready(self) -> bool {
        self.is_final() || self == Self::NeedsInput
    }
}

impl v1::Part {
    /// A part of plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: Some(v1::part::Content::Text(text.into())), ..Self::default() }
    }
}

impl v1::File {
    /// The media type that a name suggests.
    pub(crate) fn media_type_of(name: &str) -> String {
        mime_guess::from_path(name).first_or_octet_stream().to_string()
    }
}

impl From<v1::File> for v1::Part {
    fn from(file: v1::File) -> Self {
        Self { content: Some(v1::part::Content::File(file)), ..Self::default() }
    }
}

impl From<v1::File> for v1::Artifact {
    fn from(file: v1::File) -> Self {
        Self { name: file.name.clone(), parts: vec![file.into()], ..Self::default() }
    }
}

impl v1::DialogueTurn {
    /// What was said, with a word for what is no text.
    pub(crate) fn text(&self) -> String {
        use v1::part::Content;
        let texts =
            self.parts.iter().filter_map(|part| part.content.as_ref()).map(
                |content| match content {
                    Content::Text(text) | Content::Json(text) | Content::Uri(text) => text.as_str(),
                    Content::Data(_) => "(binary data)",
                    Content::File(file) => file.name.as_str(),
                },
            );
        texts.collect::<Vec<_>>().join("\n")
    }
}

impl v1::EventContent {
    /// Whether it holds a piece of something that is being written.
    pub(crate) fn is_streamed(&self) -> bool {
        self.chunk.is_some() || !self.text.is_empty()
    }

    /// Its pieces of artifacts, with the text as one more. Each says whether it starts its artifact anew.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (v1::ArtifactChunk, bool)> {
        let text = (!self.text.is_empty()).then(|| {
            let parts = vec![v1::Part::text(&self.text)];
            let artifact = v1::Artifact { id: "text".into(), parts, ..Default::default() };
            (v1::ArtifactChunk { artifact: Some(artifact), is_last: false }, self.starts_text)
        });
        self.chunk.clone().map(|chunk| (chunk, false)).into_iter().chain(text)
    }
}

impl v1::Delivery {
    /// The output schema, whole, if it holds for this step.
    pub(crate) fn output_schema(&self) -> &str {
        match self.bundled_output_schema_json.as_str() {
            _ if self.handoff().steps_left > 0 => "",
            "" => &self.envelope().return_contract().output_schema_json,
            bundled => bundled,
        }
    }
}

impl v1::Telemetry {
    pub(crate) fn usage(&self) -> v1::Usage {
        self.usage_by_agent.values().fold(v1::Usage::default(), |total, more| total.plus(*more))
    }

    pub(crate) fn retry_count(&self) -> u32 {
        self.retries.values().sum()
    }
}

impl v1::StringList {
    /// The entries of a list that may be unset.
    pub(crate) fn entries(list: &Option<Self>) -> &[String] {
        list.as_ref().map_or(&[], |list| &list.values)
    }

    /// Whether a list that allows anything while it is unset allows `name`.
    pub(crate) fn allows(list: &Option<Self>, name: &str) -> bool {
        list.as_ref().is_none_or(|list| list.values.iter().any(|entry| entry == name))
    }
}

impl v1::Route {
    pub(crate) fn if_given(
        agent: Option<String>,
        capabilities: impl IntoIterator<Item = String>,
    ) -> Option<Self> {
        let capabilities = capabilities.into_iter().collect();
        Some(Self { capabilities, ..Self::to(agent.unwrap_or_default()) })
            .filter(|route| *route != Self::default())
    }
}

impl v1::Envelope {
    /// Replaces the route and the steps, if an agent or a capability is given.
    pub(crate) fn readdress(
        &mut self,
        agent: Option<String>,
        capabilities: impl IntoIterator<Item = String>,
    ) {
        if let Some(route) = v1::Route::if_given(agent, capabilities) {
            self.route = Some(route);
            self.delivery.iter_mut().for_each(|delivery| delivery.steps.clear());
        }
    }
}

impl v1::ResultPacket {
    pub(crate) fn failed(code: &str, message: &str, retryable: Option<bool>) -> Self {
        let failure =
            v1::TaskFailure { code: code.to_owned(), message: message.to_owned(), retryable };
        Self { status: v1::ResultStatus::Failed.into(), failure: Some(failure), ..Self::default() }
    }
}

impl v1::Route {
    /// A route to one named agent.
    pub fn to(agent: impl Into<String>) -> Self {
        Self { agent: agent.into(), ..Self::default() }
    }
}

/// Gives a message's part by reference, as an empty one where it is unset.
macro_rules! parts {
    ($owner:ty { $($field:ident, $edit:ident: $part:ty;)* }) => {
        #[allow(dead_code, reason = "each part gets both accessors")]
        impl $owner {$(
            pub(crate) fn $field(&self) -> &$part {
                static EMPTY: std::sync::LazyLock<$part> = std::sync::LazyLock::new(<$part>::default);
                match &self.$field { Some(part) => part, None => &EMPTY }
            }

            pub(crate) fn $edit(&mut self) -> &mut $part {
                let part = self.$field.get_or_insert_default(); part
            }
        )*}
    };
}
#[cfg(feature = "server")]
pub(crate) use parts;

parts!(v1::SendHandoffRequest {
    envelope, envelope_mut: v1::Envelope;
    trace, trace_mut: v1::TraceContext;
});
parts!(v1::Envelope {
    task, task_mut: v1::Task;
    budget, budget_mut: v1::Budget;
    context, context_mut: v1::TaskContext;
    state, state_mut: v1::WorkState;
    policy, policy_mut: v1::Policy;
    return_contract, return_contract_mut: v1::ReturnContract;
    delivery, delivery_mut: v1::DeliveryPlan;
    metadata, metadata_mut: v1::EnvelopeMetadata;
});
parts!(v1::Agent { description, description_mut: v1::AgentDescription; status, status_mut: v1::AgentStatus; });
parts!(v1::DeliveryPlan { retry, retry_mut: v1::RetryPolicy; });
parts!(v1::Handoff {
    policy, policy_mut: v1::Policy;
    budget, budget_mut: v1::Budget;
    spend, spend_mut: v1::Spend;
    run_usage, run_usage_mut: v1::RunUsage;
    telemetry, telemetry_mut: v1::Telemetry;
    trace, trace_mut: v1::TraceContext;
});
parts!(v1::Spend { usage, usage_mut: v1::Usage; });
parts!(v1::ModelUsage { usage, usage_mut: v1::Usage; });
parts!(v1::RunUsage { total, total_mut: v1::Usage; });
parts!(v1::HandoffEvent { content, content_mut: v1::EventContent; });
parts!(v1::EventContent { envelope, envelope_mut: v1::Envelope; });
parts!(v1::Delivery {
    handoff, handoff_mut: v1::Handoff;
    envelope, envelope_mut: v1::Envelope;
    lease, lease_mut: v1::Lease;
});
