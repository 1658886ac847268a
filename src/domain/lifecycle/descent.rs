//! An end or a narrowing goes down a tree. A wide tree takes many transactions, so the parent
//! keeps a cursor, and whatever touches a descendant meanwhile first brings that one up to date.

use super::{Action, Command, Consequence, Env, WorkingSet};
use crate::domain::stored::{Cursor, Record};

impl WorkingSet {
    /// Tells a handoff and its ancestors, from the top, of any change that is still on its way to them.
    pub fn catch_up(&mut self, env: Env<'_>, id: &str) {
        let is_passing_down = |ancestor: &Record| ancestor.passing_down.is_some();
        let Some(record) =
            self.get(id).filter(|it| self.ancestors(it).any(is_passing_down)).cloned()
        else {
            return;
        };
        for member in record.family().ancestors.iter().map(String::as_str).chain([id]) {
            let guardian = self
                .get(member)
                .filter(|it| !it.is_final())
                .and_then(|it| self.get(it.guardian_id()?));
            if guardian.is_some_and(|guardian| is_passing_down(guardian)) {
                self.tell(env, member.to_owned(), false);
            }
        }
    }

    /// Tells one slice of a parent's children: those from its cursor down to the id `last`, or
    /// with `None` all the rest. The live ones among them must have been loaded.
    pub fn pass_down(&mut self, env: Env<'_>, parent_id: &str, last: Option<String>) {
        let Some(cursor) = self.get(parent_id).and_then(|parent| parent.passing_down.clone())
        else {
            return;
        };
        let slice = self.records.range(last.clone().unwrap_or_default()..cursor.before_id);
        let heirs = slice.filter(|(_, it)| !it.is_final() && it.guardian_id() == Some(parent_id));
        let heirs: Vec<_> = heirs.map(|(id, _)| id.clone()).collect();
        // The cursor moves first, since a child's end can change the parent and start it anew.
        self.edit(parent_id, |parent| {
            parent.passing_down =
                last.map(|before_id| Cursor { before_id, moved_at_ms: env.now_ms });
        });
        heirs.into_iter().for_each(|id| self.tell(env, id, true));
        if self.get(parent_id).is_some_and(|parent| parent.handoff().live_children == 0) {
            self.edit(parent_id, |parent| parent.passing_down = None);
        }
    }

    fn tell(&mut self, env: Env<'_>, id: String, is_passed_on: bool) {
        let action = Action::Follow(Consequence::ParentChanged { is_passed_on });
        self.follow_ups.push_back(Command::by_system(id, action));
        self.follow_up(env);
    }
}
