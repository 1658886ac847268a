//! Sums of budgets and spending.

use super::exceeded;
use crate::contract::{
    error::Result,
    proto::v1::{Budget, Spend},
};

/// The budget in force for a child. Asking for more than its parent's is refused.
pub fn narrow(held: &Budget, asked: &Budget) -> Result<Budget> {
    let wide = |count: Option<u32>| count.map(u64::from);
    let limits = [
        ("max_tool_calls", wide(held.max_tool_calls), wide(asked.max_tool_calls)),
        ("max_tokens", held.max_tokens, asked.max_tokens),
        ("max_cost", held.max_cost, asked.max_cost),
        ("max_retries", wide(held.max_retries), wide(asked.max_retries)),
    ];
    for (field, held, asked) in limits {
        if let Some((held, asked)) = held.zip(asked).filter(|(held, asked)| asked > held) {
            let cause = format!("asks for {asked}, but the handoff that is held has {held}");
            return Err(exceeded(&format!("envelope.budget.{field}"), cause));
        }
    }
    Ok(least(*held, *asked))
}

pub fn least(a: Budget, b: Budget) -> Budget {
    fn lesser<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
        a.into_iter().chain(b).min()
    }
    Budget {
        max_tool_calls: lesser(a.max_tool_calls, b.max_tool_calls),
        max_tokens: lesser(a.max_tokens, b.max_tokens),
        max_cost: lesser(a.max_cost, b.max_cost),
        max_retries: lesser(a.max_retries, b.max_retries),
    }
}

pub fn left(budget: &Budget, spend: &Spend) -> Budget {
    let usage = spend.usage();
    Budget {
        max_tool_calls: budget.max_tool_calls.map(|max| max.saturating_sub(usage.tool_calls)),
        max_tokens: budget
            .max_tokens
            .map(|max| max.saturating_sub(usage.input_tokens).saturating_sub(usage.output_tokens)),
        max_cost: budget.max_cost.map(|max| max.saturating_sub(usage.cost_micros)),
        max_retries: budget.max_retries.map(|max| max.saturating_sub(spend.retries)),
    }
}

/// The limit that keeps anything new from beginning, if one is spent.
pub fn spent_limit(left: &Budget) -> Option<&'static str> {
    let limits = [("max_tokens", left.max_tokens), ("max_cost", left.max_cost)];
    limits.into_iter().find(|(_, left)| *left == Some(0)).map(|(name, _)| name)
}

pub fn add(total: &mut Spend, more: Spend) {
    total.retries = total.retries.saturating_add(more.retries);
    if let Some(usage) = more.usage {
        total.usage = Some(total.usage().plus(usage));
    }
}
