//! Where ids and the engine's seeds come from. Secrets do not come from here.

pub trait Entropy: Send + Sync {
    /// A UUID of version 7, which sorts after all that were made before it.
    fn new_id(&self) -> String;

    fn seed(&self) -> [u8; 32];
}

pub struct SystemEntropy;

impl Entropy for SystemEntropy {
    fn new_id(&self) -> String {
        uuid::Uuid::now_v7().to_string()
    }

    fn seed(&self) -> [u8; 32] {
        rand::random()
    }
}
