//! What a server tells monitoring systems. Neither waits for one.

mod metrics;
mod traces;

pub use self::{
    metrics::{Metrics, RouteDepth, Standing},
    traces::Tracer,
};
