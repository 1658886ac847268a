//! Lets the validator read our values directly, so that no number is rounded on the way.

use std::{borrow::Cow, collections::HashSet, iter::Map, slice::Iter};

use compact_str::CompactString;
use jsonschema::{
    JsonType,
    json::{self as traits, NodeIdentity},
};
use serde_json::Value;

use super::budget::{charge, check_stack, give_up};
use crate::contract::json::{Decimal, Json};

pub struct Exact;

type Member = (CompactString, Json);

impl traits::Json for Exact {
    type Node<'a> = &'a Json;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), string: &str, f: impl FnOnce(&Json) -> T) -> T {
        f(&Json::from(string))
    }
}

/// Counts one visit to a value.
fn visit(value: &Json) -> &Json {
    charge(8);
    check_stack();
    value
}

impl<'a> traits::Node<'a, Exact> for &'a Json {
    type Object = Members<'a>;
    type Array = Items<'a>;
    type Number = Number<'a>;

    fn as_object(&self) -> Option<Members<'a>> {
        visit(self).members().map(Members)
    }

    fn as_array(&self) -> Option<Items<'a>> {
        if let Json::Array(items) = visit(self) { Some(Items(items)) } else { None }
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        visit(self).as_str().inspect(|text| charge(text.len())).map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<Number<'a>> {
        if let Json::Number(text) = visit(self) { Some(Number(text)) } else { None }
    }

    fn as_boolean(&self) -> Option<bool> {
        if let Json::Bool(value) = visit(self) { Some(*value) } else { None }
    }

    fn is_null(&self) -> bool {
        matches!(visit(self), Json::Null)
    }

    fn json_type(&self) -> JsonType {
        match visit(self) {
            Json::Null => JsonType::Null,
            Json::Bool(_) => JsonType::Boolean,
            Json::Number(_) => JsonType::Number,
            Json::String(_) => JsonType::String,
            Json::Array(_) => JsonType::Array,
            Json::Object(_) => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        let expected = super::keywords::Numbers::default().raise(expected);
        canonical(self) == expected.canonical()
    }

    /// Only errors use this, and their messages leave the value out. Copying it for each error
    /// would let one result fill the memory.
    fn to_value(&self) -> Cow<'a, Value> {
        charge(64);
        Cow::Owned(self.as_str().filter(|text| text.len() <= 64).map_or(Value::Null, Value::from))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref(visit(self)).addr()))
    }
}

pub fn canonical(value: &Json) -> String {
    let text = value.canonical();
    charge(text.len());
    text
}

pub fn exact(number: &str) -> Decimal {
    charge(number.len());
    Decimal::parse(number).unwrap_or_else(|| give_up("a number's exponent is too large to judge"))
}

pub struct Members<'a>(&'a [Member]);

impl<'a> traits::Object<'a, Exact> for Members<'a> {
    type Node = &'a Json;
    type MemberName = &'a str;
    type MembersIter = Map<Iter<'a, Member>, fn(&'a Member) -> (&'a str, &'a Json)>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<&'a Json> {
        charge(self.0.len());
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    fn members(&self) -> Self::MembersIter {
        self.0.iter().map(|(name, value)| {
            charge(name.len() * 8);
            (name.as_str(), visit(value))
        })
    }
}

pub struct Items<'a>(&'a [Json]);

impl<'a> traits::Array<'a, Exact> for Items<'a> {
    type Node = &'a Json;
    type ElementsIter = Map<Iter<'a, Json>, fn(&'a Json) -> &'a Json>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.0.iter().map(visit)
    }

    fn is_unique(&self) -> bool {
        let mut seen = HashSet::new();
        self.0.iter().all(|item| seen.insert(canonical(item)))
    }
}

pub struct Number<'a>(&'a str);

impl traits::JsonNumber for Number<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.0.parse().ok()
    }

    fn as_i64(&self) -> Option<i64> {
        self.0.parse().ok()
    }

    fn as_f64(&self) -> Option<f64> {
        self.0.parse().ok()
    }

    fn as_str(&self) -> Cow<'_, str> {
        Cow::Borrowed(self.0)
    }

    fn to_number(&self) -> Cow<'_, serde_json::Number> {
        Cow::Owned(self.0.parse().unwrap_or_else(|_| 0.into()))
    }

    fn is_integer(&self) -> bool {
        charge(self.0.len());
        !self.0.contains(['.', 'e', 'E']) || exact(self.0).is_integer()
    }
}
