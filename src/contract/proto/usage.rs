//! Sums of what work consumes.

use super::v1::{ModelUsage, RunUsage, Usage};

/// Holders choose the names, and could otherwise grow a record without bound.
const MAX_MODELS: usize = 32;

impl Usage {
    pub(crate) fn plus(self, more: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(more.input_tokens),
            output_tokens: self.output_tokens.saturating_add(more.output_tokens),
            tool_calls: self.tool_calls.saturating_add(more.tool_calls),
            cost_micros: self.cost_micros.saturating_add(more.cost_micros),
        }
    }

    /// What this has beyond `counted`.
    pub(crate) fn beyond(self, counted: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(counted.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(counted.output_tokens),
            tool_calls: self.tool_calls.saturating_sub(counted.tool_calls),
            cost_micros: self.cost_micros.saturating_sub(counted.cost_micros),
        }
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl ModelUsage {
    /// Does nothing if no model is named.
    pub(crate) fn add_to(&self, models: &mut Vec<Self>) {
        let is_known = models.iter().any(|known| known.model == self.model);
        let model = if is_known || models.len() < MAX_MODELS { &self.model } else { "(other)" };
        match models.iter_mut().find(|known| known.model == model) {
            _ if self.model.is_empty() => {}
            Some(known) => known.usage = Some(known.usage().plus(*self.usage())),
            None => models.push(Self { model: model.to_owned(), usage: self.usage }),
        }
    }
}

impl RunUsage {
    pub(crate) fn add(&mut self, more: &ModelUsage) {
        self.total = Some(self.total().plus(*more.usage()));
        more.add_to(&mut self.models);
    }
}
