//! When an agent may next be given work. All replicas share this.

use crate::contract::proto::{time::duration_ms, v1::Agent};

#[derive(Debug, Clone, Copy, Default)]
pub struct Throttle {
    /// It has asked for no work until then.
    pub asked_until_ms: i64,
    /// Its last delivery. Kept only for an agent that has a rate.
    pub delivered_at_ms: i64,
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

    pub fn extend(&mut self, other: Self) {
        self.asked_until_ms = self.asked_until_ms.max(other.asked_until_ms);
        self.delivered_at_ms = self.delivered_at_ms.max(other.delivered_at_ms);
    }
}
