//! Accepting connections, and letting idle ones go.

use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::sync::watch::Receiver;

/// More wait in the operating system's backlog.
const MOST_CONNECTIONS: u32 = 1024;
/// For each connection. It is also the limit on a request's headers.
const BUFFER_BYTES: usize = 64 << 10;
/// After a signal, clients get this long to take their last bytes.
const GRACE: Duration = Duration::from_secs(2);
/// Accepting fails while the process has no file to spare.
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Connections {
    pub router: Router,
    /// A connection is closed if no request's headers have come for this long.
    pub idle_limit: Duration,
    /// Its sender is dropped when serving ends.
    pub stopped: Receiver<()>,
}

impl Connections {
    pub async fn listen(mut self, listeners: Vec<TcpListener>) -> std::io::Result<()> {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS as usize));
        let mut accepting = tokio::task::JoinSet::new();
        for listener in listeners {
            listener.set_nonblocking(true)?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            accepting.spawn(self.clone().accept(listener, Arc::clone(&places)));
        }
        self.stopped.changed().await.ok();
        accepting.shutdown().await;
        tokio::time::timeout(GRACE, places.acquire_many(MOST_CONNECTIONS)).await.ok();
        Ok(())
    }

    async fn accept(self, listener: tokio::net::TcpListener, places: Arc<Semaphore>) {
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            match listener.accept().await {
                Ok((stream, client)) => {
                    let own = self.clone();
                    tokio::spawn(async move {
                        own.serve(stream, client.ip()).await;
                        drop(place);
                    });
                }
                Err(_) => tokio::time::sleep(ACCEPT_AGAIN_AFTER).await,
            }
        }
    }

    async fn serve(mut self, stream: TcpStream, client: IpAddr) {
        // Each token is a small write, which must not wait for the last one's acknowledgement.
        stream.set_nodelay(true).ok();
        let router = TowerToHyperService::new(self.router);
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(client);
            router.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.idle_limit)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        tokio::pin!(connection);
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = self.stopped.changed() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok();
    }
}
