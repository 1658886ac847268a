//! Changes some fields of a registry entry, and says which changed.

use std::sync::Arc;

use prost::Name;
use prost_types::FieldMask;

use super::{Act, LiveRegistry};
use crate::{
    contract::{
        error::{Error, Result},
        packet,
        proto::v1::FieldChange,
        reflection::dynamic,
        text::clip,
    },
    domain::{
        auth::Caller,
        registry::{Entry, Registry},
    },
};

/// A message as it is stored, and as it is to be.
pub struct Update<M> {
    pub before: Option<M>,
    pub after: M,
}

impl<M: Name + Default + Clone> Update<M> {
    /// Without a mask, `given` replaces all.
    pub fn of(stored: Option<&M>, given: &M, mask: Option<&FieldMask>) -> Result<Self> {
        let before = stored.cloned();
        let Some(mask) = mask else { return Ok(Self { before, after: given.clone() }) };
        let (mut merged, given) = (dynamic(&before.clone().unwrap_or_default())?, dynamic(given)?);
        let fields = prost_reflect::ReflectMessage::descriptor(&given);
        let name = fields.get_field_by_name("name").map(|_| "name");
        for path in mask.paths.iter().map(String::as_str).chain(name) {
            let field = fields.get_field_by_name(path).ok_or_else(|| {
                Error::invalid("update_mask", format!("there is no field {:?}", clip(path, 64)))
            })?;
            merged.clear_field(&field);
            if given.has_field(&field) {
                merged.set_field(&field, given.get_field(&field).into_owned());
            }
        }
        Ok(Self { before, after: merged.transcode_to().map_err(Error::internal)? })
    }

    pub fn changes(&self) -> Result<Vec<FieldChange>> {
        packet::changes(&self.before.clone().unwrap_or_default(), &self.after)
    }
}

impl LiveRegistry {
    /// Like [`Self::administer`], for an act that tells its caller what it changed.
    pub async fn update(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        act: Act,
        decide: impl FnOnce(&Registry, &mut Act) -> Result<(Vec<Entry>, Vec<FieldChange>)>
        + Send
        + 'static,
    ) -> Result<(bool, Vec<FieldChange>)> {
        let decided = self.transact(caller, act, |registry, _, act| decide(registry, act)).await?;
        Ok(decided.unwrap_or((true, Vec::new())))
    }
}
