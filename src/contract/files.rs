//! How content refers to stored files: in a part, or as an object anywhere in its JSON.

use std::collections::BTreeSet;

use super::{
    error::{Error, Result},
    json::{Json, Parser},
    proto::v1::{
        Artifact, Delivery, Envelope, EventContent, File, Part, ResultPacket, Transfer,
        fixed_result, part::Content, result_packet::Output,
    },
    text::is_hex,
};

/// The key that makes an object a reference. Its value is the file's digest.
pub const KEY: &str = "baton_file";
const MAX_NAME_BYTES: usize = 256;
/// No limit on nesting can be higher.
const MAX_DEPTH: usize = 256;

pub fn write(file: &File) -> Json {
    Json::object([
        (KEY, file.sha256.as_str().into()),
        ("size", Json::number(file.size)),
        ("name", file.name.as_str().into()),
        ("media_type", file.media_type.as_str().into()),
    ])
}

pub fn read(value: &Json, path: &str) -> Result<File> {
    let text = |key| value.get(key).map_or(Some(""), Json::as_str).map(str::to_owned);
    let file = || {
        let size = value.get("size")?.as_u64()?;
        Some(File {
            sha256: text(KEY)?,
            size,
            name: text("name")?,
            media_type: text("media_type")?,
        })
    };
    let cause = "a file is an object with `baton_file`, `size`, `name` and `media_type`, as its upload gave it";
    let file = file().ok_or_else(|| Error::invalid(path, cause))?;
    check(&file, path).map(|()| file)
}

pub fn check(file: &File, path: &str) -> Result<()> {
    check_labels(file, path)?;
    check_digest(&file.sha256, path)
}

pub fn check_labels(file: &File, path: &str) -> Result<()> {
    let is_label = |text: &str| text.len() <= MAX_NAME_BYTES && !text.contains(char::is_control);
    let cause =
        "a file's name and media type each have at most 256 bytes, and no control character";
    (is_label(&file.name) && is_label(&file.media_type))
        .then_some(())
        .ok_or_else(|| Error::invalid(path, cause))
}

pub fn check_digest(sha256: &str, path: &str) -> Result<()> {
    is_hex(sha256, 64)
        .then_some(())
        .ok_or_else(|| Error::invalid(path, "a file's SHA-256 is 64 hex digits, in lower case"))
}

/// The files that some content refers to, in order, each with the field that does.
#[derive(Default)]
pub struct References {
    found: Vec<(&'static str, File)>,
    /// The first reference that is malformed.
    fault: Option<Error>,
}

impl References {
    pub fn finish(self) -> Result<Vec<(&'static str, File)>> {
        self.fault.map_or(Ok(self.found), Err)
    }

    /// For content that has been checked before. Each file comes once.
    pub fn files(self) -> Vec<File> {
        let mut seen = BTreeSet::new();
        let files = self.found.into_iter().map(|(_, file)| file);
        files.filter(|file| seen.insert((file.sha256.clone(), file.name.clone()))).collect()
    }

    pub fn digests(self) -> BTreeSet<String> {
        self.found.into_iter().map(|(_, file)| file.sha256).collect()
    }

    pub fn json(mut self, path: &'static str, text: &str) -> Self {
        // The key can also be written with escapes, which any parser would undo.
        let may_refer = [KEY, r"\u005", r"\u006", r"\u007"].iter().any(|sign| text.contains(sign));
        if may_refer && let Ok(value) = Parser::strict(text, MAX_DEPTH).whole() {
            self.search(path, &value);
        }
        self
    }

    fn search(&mut self, path: &'static str, value: &Json) {
        match value.get(KEY) {
            Some(Json::String(_)) => self.add(path, read(value, path)),
            _ => value.children().for_each(|child| self.search(path, child)),
        }
    }

    fn add(&mut self, path: &'static str, file: Result<File>) {
        match file {
            Ok(file) => self.found.push((path, file)),
            Err(fault) => _ = self.fault.get_or_insert(fault),
        }
    }

    pub fn parts<'a>(self, path: &'static str, parts: impl IntoIterator<Item = &'a Part>) -> Self {
        parts.into_iter().fold(self, |mut references, part| match &part.content {
            Some(Content::Json(text)) => references.json(path, text),
            Some(Content::File(file)) => {
                references.add(path, check(file, path).map(|()| file.clone()));
                references
            }
            _ => references,
        })
    }

    fn artifacts<'a>(
        self,
        path: &'static str,
        artifacts: impl IntoIterator<Item = &'a Artifact>,
    ) -> Self {
        self.parts(path, artifacts.into_iter().flat_map(|artifact| &artifact.parts))
    }

    pub fn envelope(self, envelope: &Envelope) -> Self {
        let references = self
            .artifacts("envelope.state.artifacts", &envelope.state().artifacts)
            .json("envelope.payload_json", &envelope.payload_json);
        match envelope.delivery().fallback_result.as_ref().and_then(|fixed| fixed.output.as_ref()) {
            Some(fixed_result::Output::OutputJson(text)) => {
                references.json("envelope.delivery.fallback_result", text)
            }
            _ => references,
        }
    }

    pub fn result(self, result: &ResultPacket) -> Self {
        let references = self.artifacts("result.artifacts", &result.artifacts);
        match &result.output {
            Some(Output::OutputJson(text)) => references.json("result.output_json", text),
            _ => references,
        }
    }

    pub fn transfer(self, transfer: &Transfer) -> Self {
        self.artifacts(
            "transfer.state.artifacts",
            transfer.state.iter().flat_map(|state| &state.artifacts),
        )
        .json("transfer.payload_json", &transfer.payload_json)
    }

    pub fn checkpoint(self, text: &str) -> Self {
        self.json("checkpoint_json", text)
    }

    /// What a report holds, or what a redrive takes over.
    pub fn content(self, content: &EventContent) -> Self {
        let references = content
            .transfer
            .iter()
            .fold(content.result.as_deref().into_iter().fold(self, Self::result), Self::transfer);
        references
            .artifacts("chunk.artifact", content.chunk.iter().flat_map(|chunk| &chunk.artifact))
            .parts("parts", content.turns.iter().flat_map(|turn| &turn.parts))
            .checkpoint(&content.checkpoint_json)
    }
}

/// The files that a receiver is given to work on.
pub fn given_in(delivery: &Delivery) -> Vec<File> {
    let (envelope, transfer) = (delivery.envelope(), delivery.transfer.as_ref());
    let state = transfer.and_then(|it| it.state.as_ref()).unwrap_or(envelope.state());
    let payload = transfer.map(|it| &it.payload_json).filter(|text| !text.is_empty());
    let references = References::default()
        .artifacts("", &state.artifacts)
        .json("", payload.unwrap_or(&envelope.payload_json));
    delivery
        .previous_result
        .iter()
        .fold(references, References::result)
        .parts("", delivery.handoff().dialogue.iter().flat_map(|turn| &turn.parts))
        .checkpoint(&delivery.handoff().checkpoint_json)
        .files()
}

/// The delivery for a reader that cannot download, with other content in place of each file. A file
/// that only JSON refers to becomes one more artifact.
pub fn substituted(delivery: &Delivery, substitutes: Vec<(File, Content)>) -> Delivery {
    let mut delivery = delivery.clone();
    for (file, content) in substitutes {
        let substitute = Part {
            content: Some(content),
            media_type: file.media_type.clone(),
            file_name: file.name.clone(),
        };
        let Delivery { envelope, transfer, previous_result, handoff, .. } = &mut delivery;
        let transferred = transfer.as_mut().and_then(|it| it.state.as_mut());
        let state = transferred.unwrap_or_else(|| envelope.get_or_insert_default().state_mut());
        let artifacts = state
            .artifacts
            .iter_mut()
            .chain(previous_result.iter_mut().flat_map(|it| &mut it.artifacts));
        let turns =
            handoff.iter_mut().flat_map(|it| &mut it.dialogue).flat_map(|turn| &mut turn.parts);
        let mut parts = artifacts.flat_map(|artifact| &mut artifact.parts).chain(turns);
        match parts.find(|part| matches!(&part.content, Some(Content::File(own)) if *own == file)) {
            Some(part) => *part = substitute,
            None => {
                state.artifacts.push(Artifact { parts: vec![substitute], ..Artifact::default() })
            }
        }
    }
    delivery
}
