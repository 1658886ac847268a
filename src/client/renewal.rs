//! Credentials in files, which something else renews while a client runs.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::contract::error::Result;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);

pub type ReadFile = fn(&Path) -> Result<String>;
type Make<T> = Box<dyn Fn(&[String]) -> Result<T> + Send + Sync>;

/// Something that is made from files, and made anew when they change.
pub struct Renewed<T> {
    paths: Vec<PathBuf>,
    read: ReadFile,
    make: Make<T>,
    /// The value, the texts that it was made from, and when the files were last read.
    current: Mutex<(T, Vec<String>, Instant)>,
}

impl<T: Clone> Renewed<T> {
    pub fn new(
        paths: Vec<PathBuf>,
        read: ReadFile,
        make: impl Fn(&[String]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let texts = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        let current = Mutex::new((make(&texts)?, texts, Instant::now()));
        Ok(Arc::new(Self { paths, read, make: Box::new(make), current }))
    }

    pub fn get(&self) -> T {
        self.look(LOOK_INTERVAL)
    }

    /// Reads the files, however lately that was done.
    pub fn get_fresh(&self) -> T {
        self.look(Duration::ZERO)
    }

    /// Files that are missing, half written or do not yet match each other leave the value as it is.
    fn look(&self, max_age: Duration) -> T {
        let (value, known, looked_at) =
            &mut *self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.paths.is_empty() && looked_at.elapsed() >= max_age {
            *looked_at = Instant::now();
            // A second read of a pipe would block.
            if !self.paths.iter().all(|path| path.is_file()) {
                return value.clone();
            }

            let texts = self.paths.iter().map(|path| (self.read)(path)).collect::<Result<Vec<_>>>();
            if let Some(texts) = texts.ok().filter(|texts| texts != known)
                && let Ok(fresh) = (self.make)(&texts)
            {
                (*value, *known) = (fresh, texts);
            }
        }
        value.clone()
    }
}
