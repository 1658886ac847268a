//! Alignment: the changes that make a value fit, where they lose nothing and have one reading.
//!
//! This only proposes. The validator has the last word on what comes of it.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use compact_str::CompactString;

use super::{
    budget::{charge, check_stack},
    outline::{All, Id, Outline},
};
use crate::contract::{
    json::{Json, Liberties, Parser},
    proto::v1::RecoveryStep,
};

#[derive(Clone, PartialEq)]
enum Verdict {
    Fits,
    FitsAfter(Rc<Change>),
    /// Different changes would each make it fit.
    Ambiguous,
    Misfit,
}

#[derive(PartialEq)]
enum Change {
    Replace(Json, RecoveryStep),
    Inside(Vec<Edit>),
}

/// To one item of a list, or one member of an object.
#[derive(PartialEq)]
struct Edit {
    index: usize,
    key: Option<CompactString>,
    change: Option<Rc<Change>>,
}

/// The schemas that hold at one place in a value.
struct Place<'a> {
    alternatives: Vec<Alternative<'a>>,
}

struct Alternative<'a> {
    all: All,
    names: HashSet<&'a str>,
    names_by_fold: HashMap<String, Vec<&'a str>>,
    /// The strings that it lists, by their lower case.
    listed_by_case: HashMap<String, Vec<&'a str>>,
}

struct Aligner<'a> {
    outline: &'a Outline,
    places: HashMap<All, Rc<Place<'a>>>,
    /// Branches of a recursive union meet the same values again, which would double the work at each level.
    verdicts: HashMap<(*const Place<'a>, *const Json), Verdict>,
    /// How many of the enclosing values will be judged in more than one way.
    open_choices: usize,
}

/// The aligned value, and the kinds of change that it took. Call this within a budget.
pub fn align(outline: &Outline, root: Id, value: &Json) -> Option<(Json, Liberties)> {
    let mut aligner =
        Aligner { outline, places: HashMap::new(), verdicts: HashMap::new(), open_choices: 0 };
    let Verdict::FitsAfter(change) = aligner.judge(vec![root], value) else { return None };
    let (mut aligned, mut liberties) = (value.clone(), Liberties::default());
    apply(&change, &mut aligned, &mut liberties);
    Some((aligned, liberties))
}

/// A key without its letter case and separators. Those at its ends or between digits carry meaning.
pub fn fold(key: &str) -> String {
    let (mut folded, mut gap) = (String::new(), 0);
    for c in key.chars() {
        if matches!(c, '_' | '-' | ' ') {
            gap += 1;
            continue;
        }
        if folded.is_empty() || (c.is_numeric() && folded.ends_with(char::is_numeric)) {
            folded.extend(std::iter::repeat_n('_', gap));
        }
        folded.extend(c.to_lowercase());
        gap = 0;
    }
    folded + &"_".repeat(gap)
}

fn apply(change: &Change, value: &mut Json, liberties: &mut Liberties) {
    let edits = match change {
        Change::Inside(edits) => edits,
        Change::Replace(aligned, step) => {
            (*value, *liberties) = (aligned.clone(), liberties.with(*step));
            return;
        }
    };
    for Edit { index, key, change } in edits {
        let inner = match value {
            Json::Array(items) => &mut items[*index],
            Json::Object(members) => {
                if let Some(key) = key {
                    members[*index].0.clone_from(key);
                    *liberties = liberties.with(RecoveryStep::KeyAligned);
                }
                &mut members[*index].1
            }
            _ => continue,
        };
        change.iter().for_each(|change| apply(change, inner, liberties));
    }
}

/// What holds for a value that may take any of several ways.
fn either(verdicts: impl Iterator<Item = Verdict>) -> Verdict {
    let mut best = Verdict::Misfit;
    for verdict in verdicts {
        best = match (best, verdict) {
            (_, Verdict::Fits) => return Verdict::Fits,
            (Verdict::Misfit, verdict) | (verdict, Verdict::Misfit) => verdict,
            (first, second) if first == second => first,
            _ => Verdict::Ambiguous,
        };
    }
    best
}

/// What holds for a container, from each of its parts and the key that it is to get.
fn together(parts: impl Iterator<Item = (Option<CompactString>, Verdict)>) -> Verdict {
    let (mut edits, mut is_ambiguous) = (Vec::new(), false);
    for (index, (key, verdict)) in parts.enumerate() {
        match verdict {
            Verdict::Misfit => return Verdict::Misfit,
            Verdict::Ambiguous => is_ambiguous = true,
            Verdict::Fits if key.is_none() => {}
            Verdict::Fits => edits.push(Edit { index, key, change: None }),
            Verdict::FitsAfter(change) => edits.push(Edit { index, key, change: Some(change) }),
        }
    }
    match (is_ambiguous, edits.is_empty()) {
        (true, _) => Verdict::Ambiguous,
        (_, true) => Verdict::Fits,
        _ => Verdict::FitsAfter(Rc::new(Change::Inside(edits))),
    }
}

fn grouped<'a>(
    texts: impl Iterator<Item = &'a str>,
    key: impl Fn(&str) -> String,
) -> HashMap<String, Vec<&'a str>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for text in texts {
        charge(text.len());
        groups.entry(key(text)).or_default().push(text);
    }
    groups
}

impl<'a> Aligner<'a> {
    fn place(&mut self, all: All) -> Rc<Place<'a>> {
        let outline = self.outline;
        let alternative = |all: All| {
            let names: HashSet<_> = all.iter().flat_map(|id| outline[*id].names()).collect();
            let listed = all.iter().find_map(|id| outline[*id].listed()).unwrap_or_default();
            Alternative {
                names_by_fold: grouped(names.iter().copied(), fold),
                listed_by_case: grouped(listed.iter().filter_map(Json::as_str), str::to_lowercase),
                names,
                all,
            }
        };
        let place = self.places.entry(all).or_insert_with_key(|all| {
            let alternatives = outline.alternatives(all).into_iter().map(alternative).collect();
            Rc::new(Place { alternatives })
        });
        place.clone()
    }

    fn judge(&mut self, all: All, value: &Json) -> Verdict {
        if all.is_empty() {
            return Verdict::Fits;
        }
        charge(32);
        check_stack();
        let place = self.place(all);
        let key = (Rc::as_ptr(&place), std::ptr::from_ref(value));
        if let Some(verdict) = self.verdicts.get(&key) {
            return verdict.clone();
        }
        let is_union = usize::from(place.alternatives.len() > 1);
        self.open_choices += is_union;
        let verdict = either(place.alternatives.iter().map(|it| self.judge_under(it, value)));
        self.open_choices -= is_union;
        if self.open_choices > 0 && value.is_container() {
            self.verdicts.insert(key, verdict.clone());
        }
        verdict
    }

    fn judge_under(&mut self, alternative: &Alternative<'a>, value: &Json) -> Verdict {
        let (outline, all) = (self.outline, &alternative.all);
        let admits = |value: &Json| all.iter().all(|id| outline[*id].admits(value));
        match (value, admits(value)) {
            (Json::Object(members), true) => self.judge_object(alternative, members),
            (Json::Array(items), true) => together(
                items
                    .iter()
                    .enumerate()
                    .map(|(index, item)| (None, self.judge(outline.item_of_all(all, index), item))),
            ),
            (_, true) => Verdict::Fits,
            (_, false) => either(
                respellings(value, alternative)
                    .into_iter()
                    .filter(|(aligned, _)| admits(aligned))
                    .map(|(aligned, step)| {
                        Verdict::FitsAfter(Rc::new(Change::Replace(aligned, step)))
                    }),
            ),
        }
    }

    fn judge_object(
        &mut self,
        alternative: &Alternative<'a>,
        members: &[(CompactString, Json)],
    ) -> Verdict {
        let (outline, all) = (self.outline, &alternative.all);
        let required = || all.iter().flat_map(|id| outline[*id].required());
        let mut keys: HashSet<&str> = members.iter().map(|(key, _)| key.as_str()).collect();
        charge(members.len() * 16);
        let mut renamed = HashMap::new();
        let mut is_ambiguous = false;
        for (key, _) in members.iter().filter(|(key, _)| !alternative.names.contains(key.as_str()))
        {
            charge(key.len());
            let names = alternative.names_by_fold.get(&fold(key)).map_or(&[][..], Vec::as_slice);
            let absent: Vec<_> = names.iter().filter(|name| !keys.contains(**name)).collect();
            // Where the schema describes other keys too, this may well be one of those.
            let is_wanted = |name: &str| {
                required().any(|needed| needed == name) || !outline.describes_other_key(all, key)
            };
            match absent[..] {
                [] => {}
                [name] if !is_wanted(name) => {}
                [name] => is_ambiguous |= renamed.insert(*name, key.as_str()).is_some(),
                _ => is_ambiguous = true,
            }
        }
        let is_whole = |keys: &HashSet<&str>| required().all(|name| keys.contains(name));
        let has_other_reading = is_ambiguous || !renamed.is_empty();
        self.open_choices += usize::from(has_other_reading);
        let as_written = match is_whole(&keys) {
            true => self.judge_members(all, members, &HashMap::new()),
            false => Verdict::Misfit,
        };
        self.open_choices -= usize::from(has_other_reading);
        if as_written == Verdict::Fits || !has_other_reading {
            return as_written;
        }
        keys.extend(renamed.keys());
        match (is_ambiguous, is_whole(&keys)) {
            (true, _) => Verdict::Ambiguous,
            (_, false) => Verdict::Misfit,
            _ => self.judge_members(
                all,
                members,
                &renamed.into_iter().map(|(to, from)| (from, to)).collect(),
            ),
        }
    }

    fn judge_members(
        &mut self,
        all: &All,
        members: &[(CompactString, Json)],
        new_keys: &HashMap<&str, &str>,
    ) -> Verdict {
        together(members.iter().map(|(key, value)| {
            let new_key = new_keys.get(key.as_str()).copied();
            let schemas = self.outline.member_of_all(all, new_key.unwrap_or(key));
            (new_key.map(CompactString::from), self.judge(schemas, value))
        }))
    }
}

/// The other ways to write what a scalar says.
fn respellings(value: &Json, alternative: &Alternative<'_>) -> Vec<(Json, RecoveryStep)> {
    let text = match value {
        Json::Number(digits) => return vec![(digits.as_str().into(), RecoveryStep::NumberQuoted)],
        Json::String(text) => text,
        _ => return Vec::new(),
    };
    charge(text.len());
    let unquoted = match Parser::strict(text, 0).whole() {
        _ if text.trim() != text => None,
        Ok(number @ Json::Number(_)) => Some((number, RecoveryStep::NumberUnquoted)),
        Ok(boolean @ Json::Bool(_)) => Some((boolean, RecoveryStep::BooleanUnquoted)),
        _ => None,
    };
    let listed = alternative.listed_by_case.get(&text.to_lowercase()).into_iter().flatten();
    unquoted.into_iter().chain(listed.map(|it| ((*it).into(), RecoveryStep::EnumAligned))).collect()
}
