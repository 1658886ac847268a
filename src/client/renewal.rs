//! Credentials in files, which something else renews while a client runs.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::contract::error::Result;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// A client that is made between the writes of a certificate and of its key waits for the second.
const TIME_FOR_RENEWAL: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(50);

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
        let end = Instant::now() + TIME_FOR_RENEWAL;
        let current = loop {
            let is_last = Instant::now() >= end;
            let texts = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
            match make(&texts) {
                Ok(value) => break Mutex::new((value, texts, Instant::now())),
                Err(error) if is_last || !can_be_reread(&paths) => return Err(error),
                Err(_) => std::thread::sleep(PAUSE),
            }
        };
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
        if looked_at.elapsed() >= max_age {
            *looked_at = Instant::now();
            if !can_be_reread(&self.paths) {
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

/// A second read of a pipe would block.
fn can_be_reread(paths: &[PathBuf]) -> bool {
    !paths.is_empty() && paths.iter().all(|path| path.is_file())
}
