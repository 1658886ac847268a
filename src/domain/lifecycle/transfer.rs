//! A holder passes its handoff on.

use prost::Message;

use super::{send::tokens_in, transition::Transition};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{EventContent, EventReason, Policy, Route, Transfer},
    },
    domain::{
        policy,
        routing::{InputViolations, Needs},
    },
};

#[derive(Debug, Clone)]
pub struct NewRoutes {
    pub routes: Vec<Route>,
    pub transfer: Transfer,
    pub policy: Policy,
    pub checkpoint: String,
    /// Among the agents of these routes and of the later steps, for the payload that they will get.
    pub input_violations: InputViolations,
}

impl Transition<'_> {
    pub(super) fn transfer(&mut self, new: &NewRoutes) -> Result<()> {
        let maximum = self.env.limits.max_transfers;
        if self.record.transfers >= maximum {
            return Err(Error::limit("", "max_transfers", maximum));
        }
        self.require_budget("nobody else can begin")?;
        self.record.transfers += 1;
        let policy = policy::narrow(self.record.handoff().policy(), &new.policy, "policy")?;
        let narrowed = (policy != *self.record.handoff().policy()).then(|| policy.clone());
        self.effects.passes_down = narrowed.is_some() || new.policy.scopes.is_some();
        self.withhold_user_token_under(&new.policy);
        self.set_policy(policy);

        let step = self.record.position().step;
        let envelope_bytes =
            self.record.content().envelope.map_or(0, |envelope| envelope.bytes as usize);
        let plan = self.record.plan_mut();
        plan.steps
            .iter_mut()
            .skip(step as usize)
            .take(1)
            .for_each(|step| step.routes.clone_from(&new.routes));
        plan.reachable.clone_from(&self.caller.role.send_to);
        plan.excluded = new.input_violations.keys().cloned().collect();
        plan.context_tokens = tokens_in(envelope_bytes + new.transfer.encoded_len());
        let needs = Needs::of(&self.record);
        for (index, route) in new.routes.iter().enumerate() {
            needs.check(
                route,
                &format!("routes[{index}]"),
                self.namespace()?,
                &new.input_violations,
            )?;
        }

        let needs = Needs { reachable: &needs.plan.reachable_by_sender, ..needs };
        for route in needs.plan.steps.iter().skip(step as usize + 1).flat_map(|step| &step.routes) {
            needs
                .check(route, "transfer", self.namespace()?, &new.input_violations)
                .map_err(|error| error.within("a later step"))?;
        }

        self.add_to_lineage(&new.transfer.summary);
        self.begin_stage();
        let pointers = self.record.content_mut();
        (pointers.checkpoint, pointers.result) = (None, None);
        let content = EventContent {
            transfer: Some(new.transfer.clone()),
            policy: narrowed,
            routes: new.routes.clone(),
            checkpoint_json: new.checkpoint.clone(),
            ..EventContent::default()
        };
        self.move_to(step, 0, EventReason::Transferred, content);
        self.check_carried("transfer")
    }
}
