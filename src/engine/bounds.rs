//! How much one transaction may do. What is left goes to the next, so that nobody waits long.

/// A host gives the engine at most this many jobs at a time.
pub const MAX_JOBS: usize = 256;

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    /// The bytes of large requests. One that is larger by itself goes alone.
    pub request_bytes: usize,
    /// The handoffs that are told of their parents' changes. A transaction has one such slice for
    /// the trees that its commands change, and one for those that it goes on with.
    pub slice_records: usize,
    pub slice_bytes: usize,
    pub deliveries: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            request_bytes: 2 << 20,
            slice_records: 128,
            slice_bytes: 1 << 20,
            deliveries: MAX_JOBS,
        }
    }
}
