//! Reads the output out of a text.

use super::{Contract, refusal};
use crate::{
    json::{Json, Parser},
    proto::v1::{Refusal, RefusalKind},
};

pub fn read(text: &str, contract: Contract<'_>) -> Result<Json, Refusal> {
    let mut parser = Parser::strict(text, contract.limits.max_json_depth);
    let value = parser.whole().map_err(|error| refusal::for_syntax(&error, text))?;
    match contract.schema {
        Some(schema) if !schema.accepts(&value) => {
            Err(refusal::with_violations(RefusalKind::Schema, schema.violations(&value)))
        }
        _ => Ok(value),
    }
}
