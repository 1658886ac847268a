//! What the database holds in its blobs, generated from `storage.proto`.

mod record;

include!(concat!(env!("OUT_DIR"), "/storage/baton.storage.rs"));
