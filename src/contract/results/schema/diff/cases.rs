//! Splits a schema into cases: one branch of each union, one type, and one value where they can be listed.

use std::rc::Rc;

use crate::contract::{
    json::{Decimal, Json},
    results::schema::{
        budget::{charge, check_stack},
        outline::{Id, Node, Outline},
    },
    text::clip,
};

/// How far down in a value to look for a tag that tells two objects apart.
const MAX_TAG_DEPTH: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Null,
    Boolean,
    Integer,
    Fraction,
    String,
    Array,
    Object,
}

pub struct Case {
    /// Its values fit all of these.
    pub all: Rc<[Id]>,
    pub kind: Kind,
    pub value: Option<Json>,
}

impl Kind {
    fn of(value: &Json) -> Self {
        match value {
            Json::Null => Self::Null,
            Json::Bool(_) => Self::Boolean,
            Json::Number(text) if Decimal::parse(text).is_some_and(|n| n.is_integer()) => {
                Self::Integer
            }
            Json::Number(_) => Self::Fraction,
            Json::String(_) => Self::String,
            Json::Array(_) => Self::Array,
            Json::Object(_) => Self::Object,
        }
    }

    pub fn is_allowed_by(self, node: &Node) -> bool {
        let names: &[&str] = match self {
            Self::Null => &["null"],
            Self::Boolean => &["boolean"],
            Self::Integer => &["integer", "number"],
            Self::Fraction => &["number"],
            Self::String => &["string"],
            Self::Array => &["array"],
            Self::Object => &["object"],
        };
        node.value("type").is_none_or(|types| {
            types.children().chain([types]).filter_map(Json::as_str).any(|it| names.contains(&it))
        })
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Integer => "an integer",
            Self::Fraction => "a fraction",
            Self::String => "a string",
            Self::Array => "a list",
            Self::Object => "an object",
        }
    }
}

pub fn of(outline: &Outline, all: &[Id]) -> Vec<Case> {
    const FEW: [Json; 3] = [Json::Null, Json::Bool(true), Json::Bool(false)];
    const MANY: [Kind; 5] =
        [Kind::Integer, Kind::Fraction, Kind::String, Kind::Array, Kind::Object];
    let mut cases = Vec::new();
    for all in outline.alternatives(all).into_iter().map(Rc::<[Id]>::from) {
        let nodes = || all.iter().map(|id| &outline[*id]);
        let listed = nodes().find_map(Node::listed);
        for value in listed.unwrap_or(&FEW) {
            let kind = Kind::of(value);
            if nodes().all(|node| kind.is_allowed_by(node) && node.admits(value)) {
                cases.push(Case { all: all.clone(), kind, value: Some(value.clone()) });
            }
        }
        for kind in MANY.into_iter().filter(|_| listed.is_none()) {
            if nodes().all(|node| kind.is_allowed_by(node)) {
                cases.push(Case { all: all.clone(), kind, value: None });
            }
        }
    }
    cases
}

impl Case {
    pub fn words(&self) -> String {
        self.value.as_ref().map_or(self.kind.words().into(), |value| clip(&value.to_string(), 60))
    }

    pub fn nodes<'a>(&self, outline: &'a Outline) -> impl Iterator<Item = &'a Node> {
        self.all.iter().map(|id| &outline[*id])
    }

    /// Whether it is certain that none of its values fits a schema.
    pub fn excludes(&self, outline: &Outline, other: Id) -> bool {
        self.excludes_within(outline, other, MAX_TAG_DEPTH)
    }

    fn excludes_within(&self, outline: &Outline, other: Id, depth: usize) -> bool {
        check_stack();
        let node = &outline[other];
        let excludes = |id: Id| self.excludes_within(outline, id, depth);
        let may_be = |value: &Json| {
            charge(8);
            Kind::of(value) == self.kind && self.nodes(outline).all(|own| own.admits(value))
        };
        let is_tag = |key: &str| {
            let theirs = outline.member(other, key);
            of(outline, &outline.member_of_all(&self.all, key))
                .iter()
                .all(|case| theirs.iter().any(|id| case.excludes_within(outline, *id, depth - 1)))
        };
        let mut required = self.nodes(outline).flat_map(Node::required).chain(node.required());
        !self.kind.is_allowed_by(node)
            || match &self.value {
                Some(value) => !node.admits(value),
                None => node.listed().is_some_and(|values| !values.iter().any(may_be)),
            }
            || node.conjuncts().any(excludes)
            || ["anyOf", "oneOf"]
                .into_iter()
                .map(|keyword| node.list(keyword))
                .any(|branches| !branches.is_empty() && branches.iter().copied().all(excludes))
            || (self.kind == Kind::Object && depth > 0 && required.any(is_tag))
    }
}
