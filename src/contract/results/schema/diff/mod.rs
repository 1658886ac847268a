//! Proves that every value which fits one schema, the narrow one, also fits another, the wide one.
//!
//! The narrow schema is split into cases that may hold more than it does, and each case is held
//! against every keyword of the wide one. So a proof is always right, and some true claims have none.

mod cases;
mod keywords;
mod sameness;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use self::{cases::Case, sameness::Sameness};
use super::{
    Direction, Schema,
    budget::{charge, check_stack, with_stack_for, within_budget},
    outline::{All, Id, Outline},
};
use crate::contract::{limits::Limits, proto::v1::Violation, text::clip};

const MAX_GAPS: usize = 100;

/// Why a case may not fit.
#[derive(Clone, PartialEq)]
struct Gap {
    pointer: String,
    cause: Cause,
}

#[derive(Clone, PartialEq)]
enum Cause {
    /// What the narrow schema allows, and the wide one does not.
    Allows(String),
    /// A keyword of the wide schema.
    Unproved(&'static str),
}

impl Gap {
    fn allows(what: impl Into<String>) -> Self {
        Self { pointer: String::new(), cause: Cause::Allows(what.into()) }
    }

    fn unproved(keyword: &'static str) -> Self {
        Self { pointer: String::new(), cause: Cause::Unproved(keyword) }
    }
}

struct Prover<'a> {
    outline: &'a Outline,
    sameness: Sameness<'a>,
    /// A claim that is still being proved has no gaps, which is what ends a recursive schema.
    claims: HashMap<(All, Id), Vec<Gap>>,
    /// The claims that were proved, in order. They fall if one that they assumed does.
    proved: Vec<(All, Id)>,
}

/// Where `new` breaks those who rely on `old`: the readers of an output, or the writers of an input.
pub fn breaks(old: &Schema, new: &Schema, direction: Direction, limits: &Limits) -> Vec<Violation> {
    let (narrow, wide, names) = match direction {
        Direction::Output => (new, old, ("the new schema", "the old one")),
        Direction::Input => (old, new, ("the old schema", "the new one")),
    };
    let prove = || {
        let documents = [narrow, wide].map(Schema::document);
        if documents[0].canonical() == documents[1].canonical() {
            return Vec::new();
        }
        let mut outline = Outline::default();
        let [narrow, wide] = documents.each_ref().map(|document| outline.add(document));
        let sameness = Sameness::new(&outline);
        Prover { outline: &outline, sameness, claims: HashMap::new(), proved: Vec::new() }
            .within(vec![narrow], wide)
    };
    let bytes = old.text_bytes().max(new.text_bytes());
    match within_budget(*limits.max_check_time, || with_stack_for(bytes, prove)) {
        Ok(gaps) => worded(gaps, names),
        Err(cause) => {
            let message = format!("the change cannot be proved safe: {}", cause.0);
            vec![Violation { pointer: String::new(), message }]
        }
    }
}

/// One sentence for all that is allowed at one place.
fn worded(mut gaps: Vec<Gap>, (narrow, wide): (&str, &str)) -> Vec<Violation> {
    let is_unproved = |gap: &Gap| matches!(gap.cause, Cause::Unproved(_));
    gaps.sort_by_cached_key(|gap| (gap.pointer.clone(), is_unproved(gap)));
    let sentence = |group: &[Gap]| {
        let texts: Vec<_> = group.iter().map(|gap| gap.cause.text()).collect();
        let message = if is_unproved(&group[0]) {
            let hint = if texts.contains(&"oneOf") {
                ": a required tag would tell its branches apart"
            } else {
                ""
            };
            format!(
                "it cannot be proved that {narrow} keeps to `{}` of {wide}{hint}",
                texts.join("`, `")
            )
        } else {
            format!("{narrow} allows {}, and {wide} does not", clip(&texts.join(" or "), 400))
        };
        Violation { pointer: clip(&group[0].pointer, 256), message }
    };
    gaps.chunk_by(|a, b| a.pointer == b.pointer && is_unproved(a) == is_unproved(b))
        .map(sentence)
        .collect()
}

impl Cause {
    fn text(&self) -> &str {
        match self {
            Self::Allows(what) => what,
            Self::Unproved(keyword) => keyword,
        }
    }
}

impl Prover<'_> {
    /// What stands against the claim that whatever fits all of `narrow` fits `wide`.
    fn within(&mut self, narrow: All, wide: Id) -> Vec<Gap> {
        let claim = (narrow, wide);
        if let Some(gaps) = self.claims.get(&claim) {
            return gaps.clone();
        }
        if claim.0.iter().any(|id| self.sameness.of_nodes(*id, wide)) {
            return Vec::new();
        }
        self.claims.insert(claim.clone(), Vec::new());
        let (proved_before, mut gaps) = (self.proved.len(), Vec::new());
        for case in cases::of(self.outline, &claim.0) {
            for gap in self.implies(&case, wide) {
                charge(gaps.len());
                if gaps.len() < MAX_GAPS && !gaps.contains(&gap) {
                    gaps.push(gap);
                }
            }
        }
        if gaps.is_empty() {
            self.proved.push(claim);
        } else {
            self.proved.drain(proved_before..).for_each(|claim| _ = self.claims.remove(&claim));
            self.claims.insert(claim, gaps.clone());
        }
        gaps
    }

    /// The same claim, for what stands one step down in the value.
    fn within_at(&mut self, step: &str, narrow: All, wide: Id) -> Vec<Gap> {
        let is_undescribed = narrow.is_empty();
        let mut gaps = self.within(narrow, wide);
        if !gaps.is_empty() && self.outline[wide].listed() == Some(&[]) {
            gaps = vec![Gap::allows("this to be present")];
        } else if !gaps.is_empty() && is_undescribed {
            gaps = vec![Gap::allows("any value (it does not describe this)")];
        }
        gaps.iter_mut().for_each(|gap| gap.pointer = clip(&[step, &gap.pointer].concat(), 512));
        gaps
    }

    fn implies(&mut self, case: &Case, wide: Id) -> Vec<Gap> {
        check_stack();
        if case.all.iter().any(|id| self.sameness.of_nodes(*id, wide)) {
            return Vec::new();
        }
        let node = &self.outline[wide];
        if !case.kind.is_allowed_by(node) {
            return vec![Gap::allows(case.kind.words())];
        }
        let mut gaps = self.own_keywords(case, wide);
        for conjunct in node.conjuncts() {
            gaps.extend(self.implies(case, conjunct));
        }
        for keyword in ["anyOf", "oneOf"] {
            if node.get(keyword).is_some() && !self.has_the_same(case, wide, &[keyword]) {
                gaps.extend(self.implies_a_branch(case, keyword, node.list(keyword)));
            }
        }
        if node.one("not").is_some_and(|excluded| !self.avoids(case, excluded)) {
            gaps.push(Gap::unproved("not"));
        }
        gaps.extend(self.implies_conditional(case, wide));
        gaps.truncate(MAX_GAPS);
        gaps
    }

    fn implies_a_branch(
        &mut self,
        case: &Case,
        keyword: &'static str,
        branches: &[Id],
    ) -> Vec<Gap> {
        let open: Vec<_> =
            branches.iter().filter(|id| !case.excludes(self.outline, **id)).collect();
        let mut nearest: Option<Vec<Gap>> = None;
        for branch in &open {
            let mut gaps = self.implies(case, **branch);
            if gaps.is_empty() {
                let mut others = open.iter().filter(|other| !std::ptr::eq(**other, *branch));
                if keyword == "anyOf" || others.all(|other| self.has_passed_over(case, **other)) {
                    return gaps;
                }
                gaps.push(Gap::unproved(keyword));
            }
            nearest = nearest.into_iter().chain([gaps]).min_by_key(Vec::len);
        }
        // With every branch ruled out, the gaps of one of the same type still say the most.
        let mut alike = branches.iter().map(|branch| self.implies(case, *branch));
        let is_inside = |gaps: &Vec<Gap>| gaps.iter().any(|gap| !gap.pointer.is_empty());
        nearest
            .or_else(|| alike.by_ref().filter(is_inside).min_by_key(Vec::len))
            .unwrap_or_else(|| vec![Gap::allows(case.words())])
    }

    /// Whether the case comes from a `oneOf` of its own, in which the same branch was not the one taken.
    fn has_passed_over(&mut self, case: &Case, branch: Id) -> bool {
        let own = case.nodes(self.outline).flat_map(|node| node.list("oneOf"));
        own.filter(|id| !case.all.contains(id)).any(|id| self.sameness.of_nodes(*id, branch))
    }

    fn avoids(&mut self, case: &Case, excluded: Id) -> bool {
        let outline = self.outline;
        let mut own = case.all.iter().filter_map(|id| outline[*id].one("not"));
        case.excludes(outline, excluded)
            || own.any(|own| self.within(vec![excluded], own).is_empty())
    }

    fn implies_conditional(&mut self, case: &Case, wide: Id) -> Vec<Gap> {
        let outline = self.outline;
        let Some(condition) = outline[wide].one("if") else { return Vec::new() };
        let mut gaps = Vec::new();
        for keyword in ["then", "else"] {
            let Some(consequence) = outline[wide].one(keyword) else { continue };
            let never_applies = match keyword {
                "then" => case.excludes(outline, condition),
                _ => self.implies(case, condition).is_empty(),
            };
            let mut all = case.all.to_vec();
            for node in case.all.iter().map(|id| &outline[*id]) {
                if node.one("if").is_some_and(|own| self.sameness.of_nodes(own, condition)) {
                    all.extend(node.one(keyword));
                }
            }
            if !never_applies
                && !self
                    .narrowed(case, &all)
                    .iter()
                    .all(|case| self.implies(case, consequence).is_empty())
            {
                gaps.push(Gap::unproved(keyword));
            }
        }
        gaps
    }

    /// The part of a case that also fits further schemas.
    fn narrowed(&self, case: &Case, all: &[Id]) -> Vec<Case> {
        let mut cases = cases::of(self.outline, all);
        cases.retain(|part| part.kind == case.kind);
        cases
    }

    /// Whether one of the case's schemas has these keywords just as the wide one has them.
    fn has_the_same(&mut self, case: &Case, wide: Id, keywords: &[&str]) -> bool {
        let outline = self.outline;
        case.all.iter().any(|id| {
            keywords.iter().all(|keyword| {
                self.sameness.of_operands(outline[*id].get(keyword), outline[wide].get(keyword))
            })
        })
    }
}
