//! Holds a case against the keywords that speak of its type.

use std::collections::{BTreeSet, HashSet};

use super::{
    Gap, Prover,
    cases::{Case, Kind},
};
use crate::contract::{
    json::{Decimal, Json},
    results::schema::{
        named::ON_SERVER,
        outline::{All, Id, Node, Operand},
        vocabulary::pointer_step,
    },
    text::clip,
};

/// Stands in a pointer for any other key or index.
const ANY_STEP: &str = "/*";

fn number(node: &Node, keyword: &str) -> Option<Decimal> {
    if let Json::Number(text) = node.value(keyword)? { Decimal::parse(text) } else { None }
}

fn whole(number: impl ToString) -> Option<Decimal> {
    Decimal::parse(&number.to_string())
}

impl Prover<'_> {
    pub(super) fn own_keywords(&mut self, case: &Case, wide: Id) -> Vec<Gap> {
        let node = &self.outline[wide];
        let mut gaps = match (&case.value, case.kind) {
            (Some(value), _) if node.admits(value) => Vec::new(),
            (Some(_), _) => return vec![Gap::allows(case.words())],
            _ if node.listed().is_some() => {
                return vec![Gap::allows(format!("{} that is not listed", case.words()))];
            }
            (_, Kind::Integer | Kind::Fraction) => self.numbers(case, node),
            (_, Kind::String) => self.strings(case, node),
            _ => Vec::new(),
        };
        let kept_only_if_same: &[&[&'static str]] = match case.kind {
            Kind::String => &[&["contentMediaType", "contentEncoding"]],
            Kind::Array => {
                gaps.extend(self.lists(case, wide));
                &[&["contains", "minContains", "maxContains"]]
            }
            Kind::Object => {
                gaps.extend(self.objects(case, wide));
                &[&["dependentRequired"], &["dependentSchemas"], &["dependencies"]]
            }
            _ => &[],
        };
        for keywords in kept_only_if_same.iter().chain(&[&[ON_SERVER][..]]) {
            if let Some(keyword) = keywords.iter().find(|keyword| node.get(keyword).is_some())
                && !self.has_the_same(case, wide, keywords)
            {
                gaps.push(Gap::unproved(if *keyword == ON_SERVER { "$ref" } else { keyword }));
            }
        }
        // What these mean depends on all that stands around them.
        gaps.extend(node.keywords.iter().filter_map(|(keyword, operand)| {
            let applies = match *keyword {
                "unevaluatedItems" => case.kind == Kind::Array,
                "unevaluatedProperties" => case.kind == Kind::Object,
                _ => *operand == Operand::Unknown,
            };
            applies.then(|| Gap::unproved(keyword))
        }));
        gaps
    }

    fn numbers(&self, case: &Case, wide: &Node) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for (inclusive, exclusive, step, words) in [
            ("minimum", "exclusiveMinimum", 1, ["under", "of at most"]),
            ("maximum", "exclusiveMaximum", -1, ["over", "of at least"]),
        ] {
            // Each bound of the case, and whether it is exclusive.
            let mut bounds = Vec::new();
            for node in case.nodes(self.outline) {
                bounds.extend(number(node, inclusive).map(|bound| (bound, false)));
                bounds.extend(number(node, exclusive).map(|bound| (bound, true)));
                let next_integer = || {
                    let text = node.value(exclusive)?.to_string();
                    whole(text.trim_end_matches(".0").parse::<i128>().ok()?.checked_add(step)?)
                };
                bounds.extend(
                    next_integer().filter(|_| case.kind == Kind::Integer).map(|it| (it, false)),
                );
            }
            for (keyword, words) in [inclusive, exclusive].into_iter().zip(words) {
                let (Some(limit), Some(written)) = (number(wide, keyword), wide.value(keyword))
                else {
                    continue;
                };
                let keeps = |(bound, is_exclusive): &(Decimal, bool)| match *bound == limit {
                    true => *is_exclusive || keyword == inclusive,
                    false => (*bound > limit) == (step > 0),
                };
                if !bounds.iter().any(keeps) {
                    gaps.push(Gap::allows(format!("numbers {words} {written}")));
                }
            }
        }
        if let Some((divisor, written)) = number(wide, "multipleOf").zip(wide.value("multipleOf")) {
            let own = case.nodes(self.outline).filter_map(|node| number(node, "multipleOf"));
            let mut units = own.chain(whole(1).filter(|_| case.kind == Kind::Integer));
            if !units.any(|unit| unit.is_multiple_of(&divisor) == Some(true)) {
                gaps.push(Gap::allows(format!("numbers that are no multiple of {written}")));
            }
        }
        gaps
    }

    fn strings(&self, case: &Case, wide: &Node) -> Vec<Gap> {
        let mut gaps = self.counts(case, wide, ["minLength", "maxLength"], (0, None), "characters");
        for keyword in ["pattern", "format"] {
            if let Some(wanted) = wide.value(keyword)
                && !case.nodes(self.outline).any(|node| node.value(keyword) == Some(wanted))
            {
                gaps.push(Gap::unproved(keyword));
            }
        }
        gaps
    }

    /// `implied` are the bounds that follow from the case's other keywords.
    fn counts(
        &self,
        case: &Case,
        wide: &Node,
        [min, max]: [&str; 2],
        implied: (usize, Option<usize>),
        unit: &str,
    ) -> Vec<Gap> {
        let own = |keyword| case.nodes(self.outline).filter_map(move |node| number(node, keyword));
        let (least, most) = (
            own(min).chain(whole(implied.0)).max(),
            own(max).chain(implied.1.and_then(whole)).min(),
        );
        let too_few = number(wide, min) > least;
        let too_many = number(wide, max).is_some_and(|limit| most.is_none_or(|most| most > limit));
        [(too_few, min, "fewer"), (too_many, max, "more")]
            .into_iter()
            .filter(|(is_gap, ..)| *is_gap)
            .filter_map(|(_, keyword, words)| {
                Some(Gap::allows(format!("{words} than {} {unit}", wide.value(keyword)?)))
            })
            .collect()
    }

    fn is_closed(&self, node: &Node, keyword: &str) -> bool {
        node.one(keyword).is_some_and(|rest| self.outline[rest].listed() == Some(&[]))
    }

    fn lists(&mut self, case: &Case, wide: Id) -> Vec<Gap> {
        let (outline, node) = (self.outline, &self.outline[wide]);
        let fixed = |node: &Node| node.list("prefixItems").len();
        let closed =
            case.nodes(outline).filter(|node| self.is_closed(node, "items")).map(fixed).min();
        let mut gaps = self.counts(case, node, ["minItems", "maxItems"], (0, closed), "items");
        let is_unique = |node: &Node| node.value("uniqueItems") == Some(&Json::Bool(true));
        if is_unique(node) && !case.nodes(outline).any(is_unique) {
            gaps.push(Gap::allows("repeated items"));
        }
        let most = case.nodes(outline).filter_map(|node| number(node, "maxItems")).min();
        let rest = case.nodes(outline).chain([node]).map(fixed).max().unwrap_or(0);
        for index in (0..=rest).take_while(|index| most.is_none() || whole(index) < most) {
            let step = if index == rest { ANY_STEP.to_owned() } else { format!("/{index}") };
            if let Some(item) = node.item(index) {
                gaps.extend(self.within_at(&step, outline.item_of_all(&case.all, index), item));
            }
        }
        gaps
    }

    fn objects(&mut self, case: &Case, wide: Id) -> Vec<Gap> {
        let (outline, node) = (self.outline, &self.outline[wide]);
        let required: HashSet<_> = case.nodes(outline).flat_map(Node::required).collect();
        let is_closed = |node: &&Node| {
            self.is_closed(node, "additionalProperties") && node.get("patternProperties").is_none()
        };
        let most =
            case.nodes(outline).filter(is_closed).map(|node| node.map("properties").len()).min();
        let mut gaps = self.counts(
            case,
            node,
            ["minProperties", "maxProperties"],
            (required.len(), most),
            "keys",
        );
        let optional = node.required().filter(|key| !required.contains(key));
        gaps.extend(optional.map(|key| Gap {
            pointer: pointer_step(&clip(key, 256)),
            ..Gap::allows("leaving this out")
        }));
        let described = case.nodes(outline).chain([node]).flat_map(|node| node.map("properties"));
        let names: BTreeSet<_> = described.map(|(name, _)| name.as_str()).collect();
        for name in &names {
            for member in outline.member(wide, name) {
                let own = outline.member_of_all(&case.all, name);
                gaps.extend(self.within_at(&pointer_step(name), own, member));
            }
        }
        gaps.extend(self.other_keys(case, node));
        if let Some(key) = node.one("propertyNames") {
            let own: All =
                case.nodes(outline).filter_map(|node| node.one("propertyNames")).collect();
            let mut strings = super::cases::of(outline, &own);
            strings.retain(|case| case.kind == Kind::String);
            if !strings.iter().all(|case| self.implies(case, key).is_empty()) {
                gaps.push(Gap::unproved("propertyNames"));
            }
        }
        gaps
    }

    /// For the keys that neither side names. Two patterns are known to agree only if they are equal.
    fn other_keys(&mut self, case: &Case, wide: &Node) -> Vec<Gap> {
        let (outline, mut gaps) = (self.outline, Vec::new());
        for (pattern, member) in wide.map("patternProperties") {
            let own = case.nodes(outline).filter_map(|node| match node.map("patternProperties") {
                [] => node.one("additionalProperties"),
                patterns => patterns.iter().find(|(own, _)| own == pattern).map(|(_, id)| *id),
            });
            gaps.extend(self.within_at(ANY_STEP, own.collect(), *member));
        }
        if let Some(member) = wide.one("additionalProperties") {
            let is_shared = |(pattern, _): &(_, Id)| {
                wide.map("patternProperties").iter().any(|(theirs, _)| theirs == pattern)
            };
            let own = case
                .nodes(outline)
                .filter(|node| node.map("patternProperties").iter().all(is_shared))
                .filter_map(|node| node.one("additionalProperties"));
            gaps.extend(self.within_at(ANY_STEP, own.collect(), member));
        }
        gaps
    }
}
