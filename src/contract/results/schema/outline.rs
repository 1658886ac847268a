//! A schema as a graph: references resolved, annotations left out, and the drafts' differences
//! smoothed over. The validator only says whether a value fits; this can be reasoned about.

use std::{collections::HashMap, sync::OnceLock};

use compact_str::CompactString;
use jsonschema::Validator;
use url::Url;

use super::{
    budget::{charge, check_stack, give_up},
    instance::Exact,
    named::ON_SERVER,
    validator_for,
    vocabulary::{ASSERTIONS, Holds, constraining, holds, pointer_steps},
};
use crate::contract::json::Json;

pub type Id = usize;
/// Schemas that must all hold for one value.
pub type All = Vec<Id>;

/// The most ways in which the unions at one place may combine.
const MAX_ALTERNATIVES: usize = 4096;

#[derive(PartialEq)]
pub enum Operand {
    Value(Json),
    One(Id),
    List(Vec<Id>),
    /// Sorted by name.
    Map(Vec<(CompactString, Id)>),
    /// A reference that cannot be followed without a value.
    Unknown,
}

#[derive(Default)]
pub struct Node {
    /// Sorted by keyword.
    pub keywords: Vec<(&'static str, Operand)>,
    /// For each of `patternProperties`, a schema that the matching keys fit.
    key_tests: Vec<Id>,
    assertions: OnceLock<Option<Validator<Exact>>>,
}

#[derive(Default)]
pub struct Outline {
    nodes: Vec<Node>,
}

impl Node {
    pub fn get(&self, keyword: &str) -> Option<&Operand> {
        self.keywords.iter().find(|(name, _)| *name == keyword).map(|(_, operand)| operand)
    }

    pub fn value(&self, keyword: &str) -> Option<&Json> {
        if let Operand::Value(value) = self.get(keyword)? { Some(value) } else { None }
    }

    pub fn one(&self, keyword: &str) -> Option<Id> {
        if let Operand::One(id) = self.get(keyword)? { Some(*id) } else { None }
    }

    pub fn list(&self, keyword: &str) -> &[Id] {
        if let Some(Operand::List(ids)) = self.get(keyword) { ids } else { &[] }
    }

    pub fn map(&self, keyword: &str) -> &[(CompactString, Id)] {
        if let Some(Operand::Map(entries)) = self.get(keyword) { entries } else { &[] }
    }

    pub fn property(&self, key: &str) -> Option<Id> {
        let properties = self.map("properties");
        let index = properties.binary_search_by(|(name, _)| name.as_str().cmp(key)).ok()?;
        Some(properties[index].1)
    }

    pub fn required(&self) -> impl Iterator<Item = &str> {
        self.value("required").into_iter().flat_map(Json::children).filter_map(Json::as_str)
    }

    /// The keys that it describes or requires.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.map("properties").iter().map(|(name, _)| name.as_str()).chain(self.required())
    }

    /// The only values that fit, if it lists them.
    pub fn listed(&self) -> Option<&[Json]> {
        match (self.value("const"), self.value("enum")) {
            (Some(only), _) => Some(std::slice::from_ref(only)),
            (_, Some(Json::Array(values))) => Some(values),
            _ => None,
        }
    }

    /// The schema of the item at an index.
    pub fn item(&self, index: usize) -> Option<Id> {
        self.list("prefixItems").get(index).copied().or(self.one("items"))
    }

    /// The schemas that hold wherever this one does.
    pub fn conjuncts(&self) -> impl Iterator<Item = Id> {
        self.one("$ref").into_iter().chain(self.list("allOf").iter().copied())
    }

    /// Whether a value passes the keywords that need no other schema.
    pub fn admits(&self, value: &Json) -> bool {
        if !self.keywords.iter().any(|(keyword, _)| ASSERTIONS.contains(keyword)) {
            return true;
        }
        let build = || {
            let given = |keyword| Some((keyword, self.value(keyword)?.clone()));
            validator_for(&Json::object(ASSERTIONS.into_iter().filter_map(given))).ok()
        };
        match self.assertions.get_or_init(build) {
            Some(validator) => validator.is_valid(value),
            None => give_up("a part of the schema cannot be applied by itself"),
        }
    }
}

impl std::ops::Index<Id> for Outline {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        charge(8);
        &self.nodes[id]
    }
}

impl Outline {
    /// Adds a valid schema, and gives its root.
    pub fn add(&mut self, document: &Json) -> Id {
        let mut builder = Builder {
            outline: self,
            ids: HashMap::new(),
            pending: Vec::new(),
            resources: HashMap::new(),
            members: HashMap::new(),
        };
        let scope = Scope { base: Url::parse("json-schema:///").ok(), draft: 2020 };
        builder.index(document, &scope, true);
        let root = builder.id_of(document, &scope);
        while let Some((id, schema, scope)) = builder.pending.pop() {
            builder.outline.nodes[id] = builder.node(schema, &scope.entering(schema));
        }
        root
    }

    /// The schemas of one node that the value under a key must fit.
    pub fn member(&self, id: Id, key: &str) -> All {
        let node = &self[id];
        let patterns = node.map("patternProperties").iter().zip(&node.key_tests);
        let matching = patterns.filter(|(_, test)| self[**test].admits(&key.into()));
        let all: All =
            node.property(key).into_iter().chain(matching.map(|((_, id), _)| *id)).collect();
        if all.is_empty() { node.one("additionalProperties").into_iter().collect() } else { all }
    }

    pub fn member_of_all(&self, all: &[Id], key: &str) -> All {
        all.iter().flat_map(|id| self.member(*id, key)).collect()
    }

    /// Whether a key that no property names is still given a shape, as the keys of a map are.
    pub fn describes_other_key(&self, all: &[Id], key: &str) -> bool {
        let gives_shape =
            |id: &Id| !self[*id].keywords.is_empty() && self[*id].listed() != Some(&[]);
        self.member_of_all(all, key).iter().any(gives_shape)
    }

    pub fn item_of_all(&self, all: &[Id], index: usize) -> All {
        all.iter().filter_map(|id| self[*id].item(index)).collect()
    }

    /// Multiplies the unions out. A value that fits all these schemas passes the own keywords of every
    /// node in one of the alternatives.
    pub fn alternatives(&self, all: &[Id]) -> Vec<All> {
        let mut found = Vec::new();
        self.expand(Vec::new(), all.to_vec(), Vec::new(), &mut found);
        found
    }

    fn expand<'a>(
        &'a self,
        mut taken: All,
        mut rest: All,
        mut unions: Vec<&'a [Id]>,
        found: &mut Vec<All>,
    ) {
        check_stack();
        while let Some(id) = rest.pop() {
            charge(taken.len());
            if !taken.contains(&id) {
                taken.push(id);
                rest.extend(self[id].conjuncts());
                let own = ["anyOf", "oneOf"].map(|keyword| self[id].list(keyword));
                unions.extend(own.into_iter().filter(|branches| !branches.is_empty()));
            }
        }
        match unions.pop() {
            Some(branches) => {
                for branch in branches {
                    self.expand(taken.clone(), vec![*branch], unions.clone(), found);
                }
            }
            None if found.len() >= MAX_ALTERNATIVES => {
                give_up(format!("the schema's unions combine in over {MAX_ALTERNATIVES} ways"))
            }
            None => found.push(taken),
        }
    }

    /// Every node that may apply to the same value as this one, itself included.
    pub fn in_place(&self, id: Id) -> All {
        let (mut seen, mut rest) = (std::collections::BTreeSet::new(), vec![id]);
        while let Some(id) = rest.pop() {
            if seen.insert(id) {
                let node = &self[id];
                rest.extend(node.conjuncts().chain(node.one("then")).chain(node.one("else")));
                rest.extend(node.list("anyOf").iter().chain(node.list("oneOf")));
            }
        }
        seen.into_iter().collect()
    }
}

/// What a schema inherits from the resource around it.
#[derive(Clone)]
struct Scope {
    base: Option<Url>,
    /// 4, 6, 7, 2019 or 2020.
    draft: u16,
}

impl Scope {
    fn entering(&self, schema: &Json) -> Self {
        let text = |keyword| schema.get(keyword).and_then(Json::as_str);
        let drafts = [("draft-04", 4), ("draft-06", 6), ("draft-07", 7), ("2019-09", 2019)];
        let named = |uri: &str| drafts.into_iter().find(|(name, _)| uri.contains(name));
        let draft = text("$schema").map_or(self.draft, |uri| named(uri).map_or(2020, |it| it.1));
        let mut base = text("$id").map_or(self.base.clone(), |id| self.join(id));
        base.iter_mut().for_each(|base| base.set_fragment(None));
        Self { base, draft }
    }

    fn join(&self, reference: &str) -> Option<Url> {
        Url::options().base_url(self.base.as_ref()).parse(reference).ok()
    }

    /// The validator passes over keywords that the draft does not have.
    fn knows(&self, keyword: &str) -> bool {
        self.draft
            >= match keyword {
                "contains" | "propertyNames" => 6,
                "if" | "then" | "else" => 7,
                "dependentRequired" | "dependentSchemas" | "minContains" | "maxContains" => 2019,
                "unevaluatedItems" | "unevaluatedProperties" => 2019,
                "prefixItems" => 2020,
                _ => 4,
            }
    }
}

struct Builder<'a, 'd> {
    outline: &'a mut Outline,
    /// By the schema's address in its document.
    ids: HashMap<*const Json, Id>,
    pending: Vec<(Id, &'d Json, Scope)>,
    /// What has a URI or an anchor, with the scope around it.
    resources: HashMap<Url, (&'d Json, Scope)>,
    /// Each object's members, so that a pointer into thousands of definitions is followed at once.
    members: HashMap<(*const Json, &'d str), &'d Json>,
}

impl<'d> Builder<'_, 'd> {
    fn index(&mut self, value: &'d Json, outer: &Scope, is_root: bool) {
        let text = |keyword| value.get(keyword).and_then(Json::as_str);
        let scope = outer.entering(value);
        let own = if let Some(id) = text("$id") { outer.join(id) } else { None };
        let anchor = text("$anchor").and_then(|name| scope.join(&format!("#{name}")));
        for mut uri in [own, anchor, scope.base.clone().filter(|_| is_root)].into_iter().flatten() {
            if uri.fragment() == Some("") {
                uri.set_fragment(None);
            }
            self.resources.entry(uri).or_insert((value, outer.clone()));
        }
        for (key, member) in value.members().unwrap_or_default() {
            self.members.insert((value, key), member);
        }
        for child in value.children().filter(|child| child.is_container()) {
            self.index(child, &scope, false);
        }
    }

    fn resolve(&mut self, reference: &str, scope: &Scope) -> Option<Id> {
        let mut uri = scope.join(reference)?;
        let pointer = uri.fragment().filter(|it| it.is_empty() || it.starts_with('/'));
        let steps = pointer.map(pointer_steps);
        if steps.is_some() {
            uri.set_fragment(None);
        }
        let (mut target, mut scope) = self.resources.get(&uri)?.clone();
        for step in steps.unwrap_or_default() {
            let member = |key| self.members.get(&(target, key)).copied();
            if ["$id", "$schema"].into_iter().any(|key| member(key).is_some()) {
                scope = scope.entering(target);
            }
            target = match target {
                Json::Array(items) => items.get(step.parse::<usize>().ok()?)?,
                _ => member(&step)?,
            };
        }
        Some(self.id_of(target, &scope))
    }

    fn id_of(&mut self, schema: &'d Json, scope: &Scope) -> Id {
        *self.ids.entry(schema).or_insert_with(|| {
            self.pending.push((self.outline.nodes.len(), schema, scope.clone()));
            self.outline.nodes.push(Node::default());
            self.outline.nodes.len() - 1
        })
    }

    fn plain(&mut self, keyword: &'static str, value: Json) -> Id {
        let keywords = vec![(keyword, Operand::Value(value))];
        self.outline.nodes.push(Node { keywords, ..Node::default() });
        self.outline.nodes.len() - 1
    }

    fn node(&mut self, schema: &'d Json, scope: &Scope) -> Node {
        let mut node = Node::default();
        match schema {
            Json::Bool(false) => {
                node.keywords.push(("enum", Operand::Value(Json::Array(Vec::new()))))
            }
            // Under `dependencies`, a list of names stands for a schema that requires them.
            Json::Array(_) => node.keywords.push(("required", Operand::Value(schema.clone()))),
            _ => {}
        }
        let is_tuple = matches!(schema.get("items"), Some(Json::Array(_)));
        let is_only_reference = scope.draft <= 7 && schema.get("$ref").is_some();
        let content =
            ["contentEncoding", "contentMediaType"].into_iter().filter(|_| scope.draft == 7);
        for written in constraining().chain(content).chain([ON_SERVER]) {
            let keyword = match written {
                _ if !scope.knows(written) || (is_only_reference && written != "$ref") => continue,
                "items" if is_tuple => "prefixItems",
                "additionalItems" if is_tuple => "items",
                "additionalItems" => continue,
                _ => written,
            };
            if let Some(operand) = schema.get(written) {
                node.keywords.push((keyword, self.operand(keyword, operand, scope)));
            }
        }
        close_if_plain(&mut node);
        node.keywords.sort_by_key(|(keyword, _)| *keyword);
        let patterns = node.map("patternProperties").iter();
        node.key_tests =
            patterns.map(|(it, _)| self.plain("pattern", it.as_str().into())).collect();
        node
    }

    fn operand(&mut self, keyword: &str, operand: &'d Json, scope: &Scope) -> Operand {
        match (keyword, holds(keyword), operand) {
            ("$ref", _, Json::String(to)) => {
                self.resolve(to, scope).map_or(Operand::Unknown, Operand::One)
            }
            ("$dynamicRef" | "$recursiveRef", ..) => Operand::Unknown,
            (_, Holds::Schemas, Json::Array(schemas)) => {
                Operand::List(schemas.iter().map(|schema| self.id_of(schema, scope)).collect())
            }
            (_, Holds::Schemas, schema) => Operand::One(self.id_of(schema, scope)),
            (_, Holds::SchemaMap, Json::Object(schemas)) => {
                let entry = |(name, schema): &'d (CompactString, Json)| {
                    (name.clone(), self.id_of(schema, scope))
                };
                let mut entries: Vec<_> = schemas.iter().map(entry).collect();
                entries.sort();
                Operand::Map(entries)
            }
            _ => Operand::Value(operand.clone()),
        }
    }
}

/// Where no other schema applies to the value, what is unevaluated is simply what is additional.
fn close_if_plain(node: &mut Node) {
    let others = ["$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "if"];
    let mut others =
        others.into_iter().chain(["dependentSchemas", "dependencies", "additionalProperties"]);
    if others.all(|keyword| node.get(keyword).is_none()) {
        for (keyword, _) in node.keywords.iter_mut().filter(|it| it.0 == "unevaluatedProperties") {
            *keyword = "additionalProperties";
        }
    }
}
