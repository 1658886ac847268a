//! Every bound that an operator can set.

use std::time::Duration;

use clap::Args;

use crate::contract::{
    error::{Error, Result},
    period::Period,
};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

macro_rules! limits {
    ($($(#[$meta:meta])* $name:ident: $kind:ty = $default:expr, $env:literal;)*) => {
        #[derive(Debug, Clone, Args)]
        #[command(next_help_heading = "Limits")]
        pub struct Limits {
            $(
                $(#[$meta])*
                #[arg(long, env = $env, value_name = if stringify!($kind).contains("Period") { "TIME" } else { "N" }, default_value_t = $default)]
                pub $name: $kind,
            )*
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default),* }
            }
        }
    };
}

const fn seconds(count: u64) -> Period {
    Period(Duration::from_secs(count))
}

limits! {
    /// Bytes in an envelope
    max_envelope_bytes: usize = MIB, "BATON_MAX_ENVELOPE_BYTES";
    /// Bytes in a result, a chunk, an answer or a saved result
    max_result_bytes: usize = MIB, "BATON_MAX_RESULT_BYTES";
    /// Bytes in a checkpoint
    max_checkpoint_bytes: usize = 512 * KIB, "BATON_MAX_CHECKPOINT_BYTES";
    /// Bytes in a file
    max_file_bytes: u64 = 1 << 30, "BATON_MAX_FILE_BYTES";
    /// Bytes in all the files of a namespace that has no quota of its own
    max_namespace_file_bytes: u64 = 100 << 30, "BATON_MAX_NAMESPACE_FILE_BYTES";
    /// Files that one request refers to
    max_files: usize = 1000, "BATON_MAX_FILES";
    /// Bytes in a schema
    max_schema_bytes: usize = 256 * KIB, "BATON_MAX_SCHEMA_BYTES";
    /// Bytes in any request or response; generated clients accept 4 MiB by default
    max_message_bytes: usize = 4 * MIB, "BATON_MAX_MESSAGE_BYTES";
    /// Messages and list entries in a gRPC request
    max_message_items: usize = 50_000, "BATON_MAX_MESSAGE_ITEMS";
    /// Levels of nesting in JSON, up to 200
    max_json_depth: usize = 100, "BATON_MAX_JSON_DEPTH";
    /// Processor time for checking one output or payload
    max_check_time: Period = seconds(1), "BATON_MAX_CHECK_TIME";
    /// Times that a result may be repaired before its attempt fails
    max_repairs: u32 = 2, "BATON_MAX_REPAIRS";
    /// Questions in a handoff
    max_questions: u32 = 50, "BATON_MAX_QUESTIONS";
    /// Transfers of a handoff
    max_transfers: u32 = 50, "BATON_MAX_TRANSFERS";
    /// Approvals that a handoff may ask for
    max_approvals: u32 = 100, "BATON_MAX_APPROVALS";
    /// Levels of delegation
    max_depth: u32 = 16, "BATON_MAX_DEPTH";
    /// Live handoffs in a tree
    max_tree_handoffs: u32 = 10_000, "BATON_MAX_TREE_HANDOFFS";
    /// Failed attempts in a row, on different handoffs, that open an agent's breaker; 0 for never
    breaker_failures: u32 = 5, "BATON_BREAKER_FAILURES";
    /// How long a breaker stays open before a probe; it doubles, up to 8 times, once every sender has had a probe
    breaker_cooldown: Period = seconds(30), "BATON_BREAKER_COOLDOWN";
    /// How long a release with a time to retry can keep other work from its agent
    max_throttle: Period = seconds(3600), "BATON_MAX_THROTTLE";
    /// Events in a handoff. Notes stop at three quarters, and past it only heartbeats and results go through
    max_events: u32 = 100_000, "BATON_MAX_EVENTS";
    /// The same, in bytes
    max_event_bytes: u64 = 64 * MIB as u64, "BATON_MAX_EVENT_BYTES";
    /// Sends a second from one sender to one replica; 0 for any number
    max_send_rate: u32 = 0, "BATON_MAX_SEND_RATE";
    /// Live trees of one sender
    max_backlog: u32 = 1_000_000, "BATON_MAX_BACKLOG";
    /// Bytes of sends that a replica works on at once, counting 16 KiB extra for each. Other large requests have a second allowance of this size
    max_bytes_in_flight: usize = 32 * MIB, "BATON_MAX_BYTES_IN_FLIGHT";
    /// Waits and streams on one replica
    max_waits: u32 = 50_000, "BATON_MAX_WAITS";
    /// Bytes that a replica holds for waits, and for replies that their callers have yet to read
    max_bytes_held: usize = 128 * MIB, "BATON_MAX_BYTES_HELD";
    /// Bytes of memory for uploads and downloads. A large upload takes 9 MiB, and a download 3 MiB
    max_bytes_for_files: usize = 128 * MIB, "BATON_MAX_BYTES_FOR_FILES";
    /// Connections to one replica. Past it, an idle one is closed for each that comes
    max_connections: usize = 8192, "BATON_MAX_CONNECTIONS";
    /// How long a request's body may take to arrive, and a new connection to bring its first request
    read_timeout: Period = seconds(30), "BATON_READ_TIMEOUT";
    /// How long a tree is kept after it has ended
    retention: Period = seconds(30 * 24 * 3600), "BATON_RETENTION";
    /// How long an upload is kept that no handoff refers to
    upload_retention: Period = seconds(24 * 3600), "BATON_UPLOAD_RETENTION";
    /// How long one call may wait
    max_wait: Period = seconds(60), "BATON_MAX_WAIT";
    /// How long a watch token may work
    max_watch_lifetime: Period = seconds(3600), "BATON_MAX_WATCH_LIFETIME";
    /// How long a handoff without a deadline may take
    default_timeout: Period = seconds(24 * 3600), "BATON_DEFAULT_TIMEOUT";
    /// How long a lease lasts, unless its receiver asks otherwise
    default_lease: Period = seconds(60), "BATON_DEFAULT_LEASE";
    /// How long a receiver has to answer an offer
    offer_timeout: Period = seconds(10), "BATON_OFFER_TIMEOUT";
    /// How long a stream stays silent before it sends a keepalive
    stream_keepalive: Period = seconds(15), "BATON_STREAM_KEEPALIVE";
}

/// Room in a response for what is bounded by count: failures, labels, ids.
const RESPONSE_RESERVE: usize = 256 * KIB;

impl Limits {
    /// What a handoff may carry besides its result and its schema, so that every response about it fits.
    pub fn max_carried_bytes(&self) -> usize {
        let besides = [self.max_result_bytes, self.max_schema_bytes, RESPONSE_RESERVE];
        besides.into_iter().fold(self.max_message_bytes, usize::saturating_sub)
    }

    /// Whether breakers are switched on. If not, any that are still stored are ignored.
    pub fn has_breakers(&self) -> bool {
        self.breaker_failures > 0
    }

    /// Refuses settings that contradict each other.
    pub fn check(&self) -> Result<()> {
        let largest = self.max_envelope_bytes.max(self.max_result_bytes);
        if largest.saturating_add(self.max_checkpoint_bytes) > self.max_carried_bytes() {
            let cause = "too small for the limits on envelopes, results and checkpoints";
            return Err(Error::invalid("--max-message-bytes", cause));
        }
        if self.max_bytes_in_flight < self.max_message_bytes.saturating_add(64 * KIB) {
            return Err(Error::invalid(
                "--max-bytes-in-flight",
                "must be at least 64 KiB more than --max-message-bytes",
            ));
        }
        if self.max_bytes_held < self.max_message_bytes {
            return Err(Error::invalid("--max-bytes-held", "must be at least --max-message-bytes"));
        }
        if self.max_bytes_for_files < 16 * MIB {
            return Err(Error::invalid("--max-bytes-for-files", "must be at least 16 MiB"));
        }
        if self.max_connections == 0 {
            return Err(Error::invalid("--max-connections", "must be more than zero"));
        }
        // Deeper values could overflow the stack of the code that walks them.
        if !(1..=200).contains(&self.max_json_depth) {
            return Err(Error::invalid("--max-json-depth", "must be from 1 to 200"));
        }
        let periods = [
            ("--max-check-time", self.max_check_time),
            ("--breaker-cooldown", self.breaker_cooldown),
            ("--max-throttle", self.max_throttle),
            ("--retention", self.retention),
            ("--upload-retention", self.upload_retention),
            ("--max-wait", self.max_wait),
            ("--max-watch-lifetime", self.max_watch_lifetime),
            ("--read-timeout", self.read_timeout),
            ("--default-timeout", self.default_timeout),
            ("--default-lease", self.default_lease),
            ("--offer-timeout", self.offer_timeout),
            ("--stream-keepalive", self.stream_keepalive),
        ];
        match periods.iter().find(|(_, period)| !(1..=MAX_PERIOD_MS).contains(&millis(*period))) {
            Some((flag, _)) => Err(Error::invalid(flag, "must be from 1ms to 100years")),
            None => Ok(()),
        }
    }
}

/// No duration is longer, so that sums of times cannot overflow.
pub const MAX_PERIOD_MS: i64 = 100 * 366 * 24 * 3600 * 1000;

pub fn millis(period: Period) -> i64 {
    i64::try_from(period.as_millis()).unwrap_or(i64::MAX)
}
