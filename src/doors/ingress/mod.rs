//! What the doors share: sockets, TLS, who calls, admission, and the forms of errors.

mod certificates;
mod connections;
mod door;
pub mod downloads;
pub mod grpc_errors;
pub mod http_errors;
pub mod json_views;
mod listener;
mod peer;
pub mod replies;
pub mod requests;
mod site;
mod tls;

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, ready},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_util::either::Either;
use tonic::transport::server::Connected;

use self::connections::Slot;
pub use self::{
    connections::Connections,
    door::{Door, add_trace, peer_of},
    listener::Listener,
    peer::{Peer, Trust},
    site::Site,
    tls::{Tls, TlsOptions},
};

/// What HTTP/2 lets a client send that has not been read. An upload that waits for its store fills
/// its own stream's 1 MiB, and must leave room for the heartbeats on its connection.
pub const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connection {
    stream: Either<TcpStream, Box<tokio_rustls::server::TlsStream<TcpStream>>>,
    pub peer: Peer,
    /// Resolves when the server is to close it. `None` once it has.
    ending: Option<BoxFuture<'static, ()>>,
}

/// Connections that are ready for use. One that is slow to shake hands holds up no other.
pub fn accept(
    listener: Listener,
    tls: Option<Arc<Tls>>,
    connections: Arc<Connections>,
) -> impl Stream<Item = Connection> + Send {
    let pause_after_failure = |socket: io::Result<TcpStream>| async {
        if let Err(error) = &socket {
            // Out of file descriptors, most likely, which trying again at once would not mend.
            tracing::warn!(%error, "cannot accept a connection");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        socket.ok()
    };
    let opening = listener
        .sockets()
        .filter_map(pause_after_failure)
        .filter_map(move |socket| ready(connections.admit().map(|slot| (socket, slot))))
        .map(move |(socket, slot)| {
            tokio::time::timeout(HANDSHAKE_TIMEOUT, open(socket, slot, tls.clone()))
        });
    // The limit on connections bounds the handshakes.
    opening.buffer_unordered(usize::MAX).filter_map(|opened| {
        ready(opened.ok().and_then(|opened| {
            opened.inspect_err(|error| tracing::debug!(%error, "a handshake failed")).ok()
        }))
    })
}

async fn open(socket: TcpStream, slot: Slot, tls: Option<Arc<Tls>>) -> io::Result<Connection> {
    let address: SocketAddr = socket.peer_addr()?;
    let (stream, identity) = match tls {
        None => (Either::Left(socket), None),
        Some(tls) => tokio::select! {
            accepted = tls.accept(socket) => accepted.map(|(stream, identity)| (Either::Right(Box::new(stream)), identity))?,
            () = slot.overdue() => return Err(io::ErrorKind::TimedOut.into()),
        },
    };
    let peer = Peer::new(address, identity, slot.activity.clone());
    let expiry = peer.expiry();
    let ending = async move {
        tokio::select! {
            () = slot.overdue() => {}
            () = expiry => {}
        }
    };
    Ok(Connection { stream, peer, ending: Some(ending.boxed()) })
}

impl Connection {
    /// Fails an operation that would wait, once the connection is to be closed.
    fn unless_ended<T>(
        &mut self,
        polled: Poll<io::Result<T>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        if polled.is_ready()
            || self.ending.as_mut().is_some_and(|ending| ending.poll_unpin(context).is_pending())
        {
            return polled;
        }
        self.ending = None;
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.unless_ended(polled, context)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.unless_ended(polled, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.unless_ended(polled, context)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(context);
        self.unless_ended(polled, context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_shutdown(context);
        self.unless_ended(polled, context)
    }
}
