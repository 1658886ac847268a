//! A TCP proxy on loopback that can lose replies and cut connections.

use std::sync::Arc;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    pub url: String,
    /// Counts cuts. While the flag is set, what the server sends is lost.
    state: Arc<watch::Sender<(u64, bool)>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(url: &str) -> Self {
        let upstream = url.trim_start_matches("http://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(watch::Sender::new((0, false)));
        let shared = state.clone();
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, upstream.clone(), shared.subscribe()));
            }
        });
        Self { url, state, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// Until the next cut.
    pub fn lose_replies(&self) {
        self.state.send_modify(|(_, is_losing)| *is_losing = true);
    }

    pub fn cut(&self) {
        self.state.send_modify(|state| *state = (state.0 + 1, false));
    }
}

async fn relay(
    mut client: TcpStream,
    upstream: String,
    mut state: watch::Receiver<(u64, bool)>,
) -> std::io::Result<()> {
    let (cuts, mode) = (state.borrow().0, state.clone());
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let replies = async {
        let mut buffer = vec![0; 16 << 10];
        while let count @ 1.. = from_server.read(&mut buffer).await? {
            if *mode.borrow() == (cuts, false) {
                to_client.write_all(&buffer[..count]).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        copied = tokio::io::copy(&mut from_client, &mut to_server) => copied.map(drop),
        copied = replies => copied,
        _ = state.wait_for(|state| state.0 > cuts) => Ok(()),
    }
}
