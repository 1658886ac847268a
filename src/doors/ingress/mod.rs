//! What the doors share: sockets, TLS, who calls, admission, and the forms of errors.

mod door;
pub mod grpc_errors;
pub mod http_errors;
pub mod json_views;
mod listener;
mod peer;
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

use futures_util::{Stream, StreamExt, future::ready};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_util::either::Either;
use tonic::transport::server::Connected;

pub use self::{
    door::{Door, add_trace},
    listener::Listener,
    peer::{Peer, Trust},
    site::Site,
    tls::{Tls, TlsOptions},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 4096;

pub struct Connection {
    stream: Either<TcpStream, Box<tokio_rustls::server::TlsStream<TcpStream>>>,
    pub peer: Peer,
}

/// Connections that are ready for use. One that is slow to shake hands holds up no other.
pub fn accept(listener: Listener, tls: Option<Arc<Tls>>) -> impl Stream<Item = Connection> + Send {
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
        .map(move |socket| tokio::time::timeout(HANDSHAKE_TIMEOUT, open(socket, tls.clone())));
    opening.buffer_unordered(MAX_HANDSHAKES).filter_map(|opened| {
        ready(opened.ok().and_then(|opened| {
            opened.inspect_err(|error| tracing::debug!(%error, "a handshake failed")).ok()
        }))
    })
}

async fn open(socket: TcpStream, tls: Option<Arc<Tls>>) -> io::Result<Connection> {
    let address: SocketAddr = socket.peer_addr()?;
    let Some(tls) = tls else {
        return Ok(Connection { stream: Either::Left(socket), peer: Peer::new(address, None) });
    };
    let stream = tls.acceptor().accept(socket).await?;
    let peer = Peer::new(address, stream.get_ref().1.peer_certificates().and_then(<[_]>::first));
    Ok(Connection { stream: Either::Right(Box::new(stream)), peer })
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
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
