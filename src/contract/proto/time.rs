//! Rules count in milliseconds since 1970; the contract uses protobuf's types.

use prost_types::{Duration, Timestamp};

pub fn timestamp(ms: i64) -> Timestamp {
    Timestamp { seconds: ms.div_euclid(1000), nanos: (ms.rem_euclid(1000) * 1_000_000) as i32 }
}

pub fn timestamp_ms(time: Timestamp) -> i64 {
    millis(time.seconds, time.nanos)
}

pub fn duration(ms: i64) -> Duration {
    Duration { seconds: ms / 1000, nanos: (ms % 1000 * 1_000_000) as i32 }
}

pub fn duration_ms(duration: Duration) -> i64 {
    millis(duration.seconds, duration.nanos)
}

#[cfg(feature = "server")]
impl super::v1::Handoff {
    /// When it could first be offered. Its timeout and its times count from then.
    pub(crate) fn due_from_ms(&self) -> i64 {
        self.earliest_start.or(self.create_time).map_or(0, timestamp_ms)
    }

    /// How long it has been in its state, without the wait for its earliest start.
    pub(crate) fn stay_ms(&self, now_ms: i64) -> i64 {
        let start_ms = self.earliest_start.map_or(i64::MIN, timestamp_ms);
        self.state_time.map_or(0, |since| (now_ms - timestamp_ms(since).max(start_ms)).max(0))
    }
}

/// A handoff's id starts with the time of its send.
#[cfg(feature = "server")]
pub fn ms_of_id(id: &str) -> Option<i64> {
    (uuid::Uuid::try_parse(id).ok()?.as_u128() >> 80).try_into().ok()
}

/// The lowest id of that time.
#[cfg(feature = "server")]
pub fn first_id_at(time: Timestamp) -> String {
    uuid::Uuid::from_u128(u128::from(timestamp_ms(time).unsigned_abs()) << 80).to_string()
}

fn millis(seconds: i64, nanos: i32) -> i64 {
    seconds.saturating_mul(1000).saturating_add(i64::from(nanos / 1_000_000))
}

/// RFC 3339, in UTC. Empty for a time that the format cannot hold.
#[cfg(feature = "server")]
pub fn format(time: Timestamp) -> String {
    jiff::Timestamp::new(time.seconds, time.nanos).map(|time| time.to_string()).unwrap_or_default()
}
