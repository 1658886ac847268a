//! Counts a reply's bytes against its caller until the connection has taken them.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};

use super::connections::{Activity, Busy};
use crate::{
    contract::error::{Error, Result},
    service::Permit,
};

/// Most replies are smaller, and are not worth counting.
const FREE_BYTES: usize = 4 << 10;

/// What a reply is counted against.
pub struct Meter {
    pub permit: Permit,
    pub activity: Arc<Activity>,
    /// The start of the reply is then never refused, since its caller would think that nothing happened.
    pub has_taken_effect: bool,
    /// Set for gRPC, which can end a stream with an error, and whose encoder keeps a buffer as large
    /// as the largest message so far.
    pub as_trailers: Option<fn(Error) -> HeaderMap>,
}

pub struct Metered<B: Body> {
    /// `None` once it has ended.
    body: Option<B>,
    /// The first frame, which was taken early.
    first: Option<Result<Frame<Bytes>, B::Error>>,
    sent_bytes: usize,
    unread: Arc<Mutex<Unread>>,
    activity: Arc<Activity>,
    as_trailers: Option<fn(Error) -> HeaderMap>,
}

struct Unread {
    permit: Permit,
    bytes: usize,
    /// What stays counted when all has been read.
    buffer_bytes: usize,
}

/// The bytes of one frame, which the connection drops once it has sent them.
struct Piece {
    data: Bytes,
    unread: Arc<Mutex<Unread>>,
    _busy: Busy,
}

fn lock(unread: &Mutex<Unread>) -> MutexGuard<'_, Unread> {
    unread.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Meter {
    /// Fails if the caller has no room for the start of the reply.
    pub fn wrap<B: Body<Data = Bytes> + Unpin>(
        self,
        response: Response<B>,
    ) -> Result<Response<Metered<B>>> {
        let Self { permit, activity, has_taken_effect, as_trailers } = self;
        let (head, mut body) = response.into_parts();
        // A connection asks for no frame while its peer reads none, and the reply would wait uncounted.
        let first = Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop()));
        let unread = Arc::new(Mutex::new(Unread { permit, bytes: 0, buffer_bytes: 0 }));
        let mut metered =
            Metered { body: Some(body), first: None, sent_bytes: 0, unread, activity, as_trailers };
        match first {
            Poll::Ready(Some(Ok(frame))) => {
                metered.first = Some(Ok(metered.count(frame, has_taken_effect)?))
            }
            Poll::Ready(Some(failed)) => metered.first = Some(failed),
            Poll::Ready(None) => metered.body = None,
            Poll::Pending => {}
        }
        Ok(Response::from_parts(head, metered))
    }
}

impl<B: Body> Metered<B> {
    fn count(&mut self, frame: Frame<Bytes>, may_overdraw: bool) -> Result<Frame<Bytes>> {
        let data = match frame.into_data() {
            Ok(data) => data,
            Err(trailers) => return Ok(trailers),
        };
        self.sent_bytes += data.len();
        if self.sent_bytes <= FREE_BYTES {
            return Ok(Frame::data(data));
        }
        let Unread { permit, bytes, buffer_bytes } = &mut *lock(&self.unread);
        let amount = (*bytes + data.len()).max(*buffer_bytes);
        match may_overdraw {
            true => permit.overdraw(amount),
            false => permit.resize(amount)?,
        }
        *bytes += data.len();
        *buffer_bytes = self.as_trailers.map_or(0, |_| data.len().max(*buffer_bytes));
        let piece = Piece { data, unread: self.unread.clone(), _busy: self.activity.begin_reply() };
        Ok(Frame::data(Bytes::from_owner(piece)))
    }
}

impl<B: Body<Data = Bytes, Error: Into<axum::BoxError> + Unpin> + Unpin> Body for Metered<B> {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if let Some(first) = self.first.take() {
            return Poll::Ready(Some(first.map_err(Into::into)));
        }
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        Poll::Ready(match ready!(Pin::new(body).poll_frame(context)) {
            Some(Ok(frame)) => Some(self.count(frame, false).or_else(|refusal| {
                self.body = None;
                match self.as_trailers {
                    Some(as_trailers) => Ok(Frame::trailers(as_trailers(refusal))),
                    None => Err(refusal.into()),
                }
            })),
            ended => ended.map(|failed| failed.map_err(Into::into)),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let first =
            self.first.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum::<usize>();
        let rest = self.body.as_ref().map_or(Some(0), |body| body.size_hint().exact());
        rest.map(|rest| SizeHint::with_exact(rest + first as u64)).unwrap_or_default()
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let Unread { permit, bytes, buffer_bytes } = &mut *lock(&self.unread);
        *bytes -= self.data.len();
        _ = permit.resize((*bytes).max(*buffer_bytes));
    }
}

/// A body that keeps something until it is dropped, such as its call's place on the connection.
pub struct Keeping<B, T>(pub B, pub T);

impl<B: Body + Unpin, T: Unpin> Body for Keeping<B, T> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        Pin::new(&mut self.0).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
