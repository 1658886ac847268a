//! Which agents may take a handoff, and in what order they get work.

mod turns;

pub use self::turns::{Head, in_turn};
use crate::{
    directory::Space,
    error::{Error, Result},
    proto::storage::Record,
};

/// The agents whose input schema a payload does not fit, and why.
pub type Misfits = std::collections::BTreeMap<String, Error>;

/// Refuses a handoff that no registered agent could take.
pub fn check_routes(record: &Record, space: &Space, misfits: &Misfits) -> Result<()> {
    for route in record.plan().steps.iter().flat_map(|step| &step.routes) {
        if route.agent.is_empty() {
            return Err(Error::invalid("envelope.route.agent", "a receiver is required"));
        }
        space.agent(&route.agent, "envelope.route.agent")?;
        misfits.get(&route.agent).cloned().map_or(Ok(()), Err)?;
    }
    Ok(())
}

/// The agents that could take a handoff on its current route.
pub fn candidates(record: &Record) -> Vec<String> {
    let named = record.route().map(|route| route.agent.clone());
    named.into_iter().filter(|agent| !record.position().rejected_by.contains(agent)).collect()
}
