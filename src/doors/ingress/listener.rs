//! A listening socket whose address is free again as soon as it is dropped.

use std::{
    io,
    net::{Shutdown, SocketAddr},
    time::Duration,
};

use futures_util::{Stream, stream};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};

const KEEPALIVE: Duration = Duration::from_secs(60);
/// With the usual 128, a burst of connections makes a newcomer wait a second for its SYN to be sent again.
const BACKLOG: i32 = 4096;

pub struct Listener(TcpListener);

impl Listener {
    /// Listens at the first of these that works, and says which that is.
    pub async fn bind(addresses: &[SocketAddr]) -> io::Result<(Self, SocketAddr)> {
        let listener = Self(TcpListener::bind(addresses).await?);
        SockRef::from(&listener.0).listen(BACKLOG)?;
        listener.0.local_addr().map(|address| (listener, address))
    }

    pub(super) fn sockets(self) -> impl Stream<Item = io::Result<TcpStream>> {
        stream::poll_fn(move |context| {
            self.0.poll_accept(context).map_ok(|(socket, _)| tuned(socket)).map(Some)
        })
    }
}

/// Setting these fails only if the peer has already gone, which the first read will report.
fn tuned(socket: TcpStream) -> TcpStream {
    // A server that is given its sockets ignores its own nodelay setting, which costs 40 ms a call.
    _ = socket.set_nodelay(true);
    _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
    socket
}

impl Drop for Listener {
    /// Closing is not enough: a process that another thread is starting holds a copy until its `exec`.
    fn drop(&mut self) {
        _ = SockRef::from(&self.0).shutdown(Shutdown::Both);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_copy_of_the_socket_does_not_keep_the_address() {
        let (listener, address) = Listener::bind(&[([127, 0, 0, 1], 0).into()]).await.unwrap();
        let _inherited = SockRef::from(&listener.0).try_clone().unwrap();
        assert!(Listener::bind(&[address]).await.is_err());
        drop(listener);
        assert_eq!(Listener::bind(&[address]).await.unwrap().1, address);
    }
}
