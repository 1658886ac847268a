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
    pub address: String,
    upstreams: watch::Sender<Vec<String>>,
    /// Counts cuts. While the flag is set, what the server sends is lost.
    state: Arc<watch::Sender<(u64, bool)>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (state, upstreams) =
            (Arc::new(watch::Sender::new((0, false))), watch::Sender::default());
        let (shared, targets) = (state.clone(), upstreams.subscribe());
        let accepting = tokio::spawn(async move {
            for turn in 0.. {
                let (client, _) = listener.accept().await.unwrap();
                let mut order: Vec<String> = Vec::clone(&targets.borrow());
                let count = order.len();
                order.rotate_left(turn % count);
                tokio::spawn(relay(client, order, shared.subscribe()));
            }
        });
        let proxy = Self {
            url: format!("http://{address}"),
            address,
            state,
            upstreams,
            _accepting: AbortOnDropHandle::new(accepting),
        };
        proxy.point_at(&[url]);
        proxy
    }

    /// New connections go to these in turn, passing over any that is down. Open ones stay.
    pub fn point_at(&self, urls: &[&str]) {
        self.upstreams.send_replace(
            urls.iter().map(|url| url.trim_start_matches("http://").to_owned()).collect(),
        );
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
    upstreams: Vec<String>,
    mut state: watch::Receiver<(u64, bool)>,
) -> std::io::Result<()> {
    let (cuts, mode) = (state.borrow().0, state.clone());
    let addresses: Vec<std::net::SocketAddr> =
        upstreams.iter().map(|address| address.parse().unwrap()).collect();
    let mut server = TcpStream::connect(&addresses[..]).await?;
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
