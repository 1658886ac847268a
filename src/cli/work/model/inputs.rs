//! A handoff's files, as a model can take them: text in its prompt, and images beside it.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    cli::work::Holding,
    contract::{
        error::{Error, Result},
        files,
        json::Json,
        proto::v1::{Delivery, part::Content},
        text::decode,
    },
};

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub struct Inputs {
    /// With each file's text in place of its reference.
    pub delivery: Delivery,
    images: Vec<Json>,
}

impl Inputs {
    /// A file that the model could not read is refused, since it would answer without it.
    pub async fn of(holding: &Holding<'_>, max_bytes: u64) -> Result<Self> {
        let (given, mut substitutes, mut images) =
            (files::given_in(&holding.delivery), Vec::new(), Vec::new());
        if given.iter().map(|file| file.size).sum::<u64>() > max_bytes {
            return Err(Error::invalid(
                "",
                format!("the files are past --model-max-file-bytes of {max_bytes}"),
            ));
        }
        for file in given {
            let (bytes, media_type) =
                (holding.read(&file).await?, file.media_type.to_ascii_lowercase());
            let text = if IMAGE_TYPES.contains(&media_type.as_str()) {
                let url = format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(bytes));
                let image_url = Json::object([("url", Json::String(url))]);
                images.push(Json::object([("type", "image_url".into()), ("image_url", image_url)]));
                format!("It is image {} of this message.", images.len())
            } else {
                decode(&bytes).filter(|text| !text.contains('\0') && media_type != "application/pdf").ok_or_else(|| {
                    let cause = "is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image, so the model cannot read it";
                    Error::invalid("", format!("the file {:?} {cause}", file.name))
                })?
            };
            substitutes.push((file, Content::Text(text)));
        }
        Ok(Self { delivery: files::substituted(&holding.delivery, substitutes), images })
    }

    /// The images come first, since models write what the prompt ends with.
    pub fn message(&self, prompt: &str) -> Json {
        let text = Json::object([("type", "text".into()), ("text", prompt.into())]);
        let content = match self.images.as_slice() {
            [] => prompt.into(),
            images => Json::Array(images.iter().cloned().chain([text]).collect()),
        };
        Json::object([("role", "user".into()), ("content", content)])
    }
}
