//! When an agent may next be given work, or send some. All replicas share this.

use super::MAX_LOCK_WAIT_MS;
use crate::contract::proto::{
    time::duration_ms,
    v1::{Agent, Rate},
};
use std::time::Duration;

#[derive(Debug, Clone, Copy, Default)]
pub struct Throttle {
    /// The agent has asked to be given no work until this time.
    pub asked_until_ms: i64,
    /// Its last delivery. Kept only for an agent that has a rate.
    pub delivered_at_ms: i64,
    /// When its sends so far would have been made, had they been evenly spaced. In microseconds.
    pub sends_until_us: i64,
}

impl Throttle {
    pub fn ends_at_ms(self, agent: &Agent) -> i64 {
        let interval_ms = agent.max_rate.map_or(0, |rate| {
            let period_ms = rate.period.map_or(0, duration_ms).unsigned_abs();
            period_ms.div_ceil(rate.count.max(1).into()) as i64
        });
        self.asked_until_ms.max(if interval_ms > 0 {
            self.delivered_at_ms + interval_ms
        } else {
            0
        })
    }

    /// Gives the throttle after one more send, or else how long that send must wait.
    pub fn after_send(self, rate: Rate, now_ms: i64) -> Result<Self, Duration> {
        let (now_us, period_us) = (now_ms * 1000, rate.period.map_or(0, duration_ms) * 1000);
        // It is further ahead only if the rate was changed, or the clock has stepped back.
        let is_current =
            (now_us..=now_us + period_us + MAX_LOCK_WAIT_MS * 1000).contains(&self.sends_until_us);
        let from_us = if is_current { self.sends_until_us } else { now_us };
        let sends_until_us = from_us + period_us / i64::from(rate.count.max(1));
        match sends_until_us - now_us - period_us {
            ..=0 => Ok(Self { sends_until_us, ..Self::default() }),
            early_us => Err(Duration::from_millis(early_us.unsigned_abs().div_ceil(1000))),
        }
    }

    pub fn extend(&mut self, other: Self) {
        if other.sends_until_us > 0 {
            self.sends_until_us = other.sends_until_us;
        }
        self.asked_until_ms = self.asked_until_ms.max(other.asked_until_ms);
        self.delivered_at_ms = self.delivered_at_ms.max(other.delivered_at_ms);
    }
}

#[cfg(test)]
#[test]
fn a_send_that_read_the_clock_a_little_earlier_does_not_refill_the_rate() {
    let rate = Rate { count: 1, period: Some(crate::contract::proto::time::duration(1000)) };
    let spent = Throttle::default().after_send(rate, 100_000).unwrap_or_default();
    assert_eq!(spent.after_send(rate, 99_990).err(), Some(Duration::from_millis(1010)));
    assert!(spent.after_send(rate, 10_000).is_ok());
}
