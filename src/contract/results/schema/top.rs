//! What a schema says of the top of a value, in any of its branches.

use std::collections::HashSet;

use super::{
    align::fold,
    outline::{All, Id, Outline},
};

/// Gathered once, since every key of a wide object may be looked up.
pub struct Names {
    nodes: All,
    exact: HashSet<String>,
    folded: HashSet<String>,
}

pub struct Top<'a> {
    pub(super) outline: &'a Outline,
    pub(super) names: &'a Names,
}

impl Names {
    pub fn of((outline, root): (&Outline, Id)) -> Self {
        let nodes = outline.in_place(root);
        let names = || nodes.iter().flat_map(|id| outline[*id].names());
        Self {
            exact: names().map(str::to_owned).collect(),
            folded: names().map(fold).collect(),
            nodes,
        }
    }
}

impl Top<'_> {
    pub fn names(&self, key: &str) -> bool {
        self.names.exact.contains(key)
    }

    /// The same, whatever the key's letter case and separators.
    pub fn names_loosely(&self, key: &str) -> bool {
        self.names.folded.contains(&fold(key))
    }

    /// Whether it gives a shape to what stands under a key.
    pub fn describes(&self, key: &str) -> bool {
        self.names(key) || self.outline.describes_other_key(&self.names.nodes, key)
    }

    pub fn describes_items(&self) -> bool {
        !self.outline.item_of_all(&self.names.nodes, 0).is_empty()
    }
}
