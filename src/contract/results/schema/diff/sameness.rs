//! Whether two schemas differ in nothing but their wording and layout.

use std::collections::{HashMap, HashSet};

use crate::contract::results::schema::{
    instance::canonical,
    outline::{Id, Operand, Outline},
};

pub struct Sameness<'a> {
    outline: &'a Outline,
    known: HashMap<(Id, Id), bool>,
}

impl<'a> Sameness<'a> {
    pub fn new(outline: &'a Outline) -> Self {
        Self { outline, known: HashMap::new() }
    }

    pub fn of_operands(&mut self, a: Option<&Operand>, b: Option<&Operand>) -> bool {
        match (a, b) {
            (Some(a), Some(b)) => {
                pairs(a, b).is_some_and(|pairs| pairs.into_iter().all(|(a, b)| self.of_nodes(a, b)))
            }
            (a, b) => a.is_none() && b.is_none(),
        }
    }

    pub fn of_nodes(&mut self, a: Id, b: Id) -> bool {
        // Each pair is kept with the one that led to it, since a difference sets those apart too.
        let (mut reached, mut seen) = (vec![((a, b), None)], HashSet::from([(a, b)]));
        let mut next = 0;
        while let Some((pair, _)) = reached.get(next).copied() {
            let inner = match self.known.get(&pair) {
                Some(is_same) => is_same.then(Vec::new),
                None => self.inner_pairs(pair),
            };
            let Some(inner) = inner else {
                let way = std::iter::successors(Some(next), |index| reached[*index].1);
                self.known.extend(way.map(|index| (reached[index].0, false)));
                return false;
            };
            let fresh = inner.into_iter().filter(|pair| seen.insert(*pair));
            reached.extend(fresh.map(|pair| (pair, Some(next))));
            next += 1;
        }
        self.known.extend(seen.into_iter().map(|pair| (pair, true)));
        true
    }

    fn inner_pairs(&self, (a, b): (Id, Id)) -> Option<Vec<(Id, Id)>> {
        let (a, b) = (&self.outline[a].keywords, &self.outline[b].keywords);
        if !a.iter().map(|it| it.0).eq(b.iter().map(|it| it.0)) {
            return None;
        }
        let inner = a.iter().zip(b).map(|((_, a), (_, b))| pairs(a, b));
        Some(inner.collect::<Option<Vec<_>>>()?.concat())
    }
}

/// The schemas that must be the same for two operands to be. `None` if they differ anyway.
fn pairs(a: &Operand, b: &Operand) -> Option<Vec<(Id, Id)>> {
    match (a, b) {
        (Operand::Value(a), Operand::Value(b)) => (canonical(a) == canonical(b)).then(Vec::new),
        (Operand::One(a), Operand::One(b)) => Some(vec![(*a, *b)]),
        (Operand::List(a), Operand::List(b)) if a.len() == b.len() => {
            Some(a.iter().copied().zip(b.iter().copied()).collect())
        }
        (Operand::Map(a), Operand::Map(b)) if a.len() == b.len() => {
            a.iter().zip(b).map(|(a, b)| (a.0 == b.0).then_some((a.1, b.1))).collect()
        }
        _ => None,
    }
}
