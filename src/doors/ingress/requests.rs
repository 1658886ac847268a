//! Reads a request's body within the limits on its size, time and memory.

use std::{
    sync::{Arc, LazyLock},
    task::{Context, Poll, Wake, Waker},
};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::{Notify, Semaphore};

use crate::{
    contract::{
        error::{Error, Result},
        limits::Limits,
    },
    service::Intake,
};

pub fn too_large(limits: &Limits) -> Error {
    Error::limit("", "max_message_bytes", limits.max_message_bytes).within("the request")
}

/// Memory is counted as the bytes arrive, so a caller cannot reserve what it does not send.
/// `stated_bytes` gives the length that the start of the body promises, if it promises one.
pub async fn read(
    mut body: impl Body<Data = Bytes, Error: std::fmt::Display> + Unpin,
    (framing_bytes, stated_bytes): (usize, fn(&[u8]) -> usize),
    intake: &mut Intake,
    limits: &Limits,
) -> Result<Vec<u8>> {
    let (mut bytes, maximum) = (Vec::new(), limits.max_message_bytes + framing_bytes);
    if body.size_hint().lower() > maximum as u64 {
        return Err(too_large(limits));
    }
    intake.count(0)?;
    let reading = async {
        while let Some(frame) = body.frame().await {
            let frame = frame
                .map_err(|error| Error::invalid("", format!("the body was cut off: {error}")))?;
            let Ok(data) = frame.into_data() else { continue };
            if bytes.len() + data.remaining() > maximum {
                return Err(too_large(limits));
            }
            bytes.extend_from_slice(&data);
            if stated_bytes(&bytes) > maximum {
                return Err(too_large(limits));
            }
            intake.count(bytes.len())?;
        }
        Ok(())
    };
    // The network may be at fault, and nothing has taken effect, so the call is worth repeating.
    let too_slow = |_| {
        Error::unavailable(format!(
            "the body took longer than the limit read_timeout of {}",
            limits.read_timeout
        ))
        .with("limit", "read_timeout")
        .with("maximum", limits.read_timeout)
    };
    tokio::time::timeout(*limits.read_timeout, reading).await.map_err(too_slow)?.map(|()| bytes)
}

/// How many values a JSON text has at most. Each takes far more memory parsed than written.
pub fn json_values(text: &[u8]) -> usize {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let begins_value = |byte: &&u8| {
        is_quoted ^= **byte == b'"' && !is_escaped;
        is_escaped = **byte == b'\\' && !is_escaped;
        !is_quoted && matches!(byte, b',' | b'[' | b'{')
    };
    text.iter().filter(begins_value).count()
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Runs a costly call off the threads that serve the others, whatever library parses its request.
/// It takes a thread only while it works, and none while it waits.
pub async fn apart<T: Send + 'static>(
    call: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    static THREADS: LazyLock<Semaphore> = LazyLock::new(|| {
        Semaphore::new(std::thread::available_parallelism().map_or(2, usize::from).max(2))
    });
    let (mut call, woken) = (call.boxed(), Arc::new(Woken(Notify::new())));
    loop {
        let (thread, waker) =
            (THREADS.acquire().await.map_err(Error::internal)?, Waker::from(woken.clone()));
        let working = move || {
            let _thread = thread;
            (call.poll_unpin(&mut Context::from_waker(&waker)), call)
        };
        match tokio::task::spawn_blocking(working).await.map_err(Error::internal)? {
            (Poll::Ready(outcome), _) => return outcome,
            (Poll::Pending, rest) => call = rest,
        }
        woken.0.notified().await;
    }
}
