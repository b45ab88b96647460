//! The web server: the dashboard, its JSON, metrics and a health check. Until somebody
//! connects it is one sleeping socket. It shows what the node's control socket says, and what a
//! [`Source`] gives it.

mod access;
mod facts;
mod live_nodes;
mod metrics;
mod outputs;
mod page;
mod routes;
mod source;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use access::Access;
use anyhow::{Context, Result};
use facts::Facts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use potluck_config::DEFAULT_HTTP_LISTEN;
use potluck_proto::limits;
pub use source::{LoadView, RunCounts, Source, Totals, WorkView};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub struct Dashboard {
    home: PathBuf,
    listener: TcpListener,
    access: Access,
}

impl Dashboard {
    /// For the node in `home`, on the machine called `host_name`.
    pub async fn bind(home: &Path, address: &str, host_name: String) -> Result<Self> {
        let listener = match TcpListener::bind(address).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && address == DEFAULT_HTTP_LISTEN => {
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await
            }
            bound => bound,
        };
        let listener = listener.with_context(|| {
            format!(
                "cannot serve the dashboard on {address}; change `listen` under [http], or set it to \"\""
            )
        })?;
        Ok(Self { home: home.into(), listener, access: Access::new(home, address, host_name)? })
    }

    /// For a browser on this machine. It holds the token.
    pub fn url(&self) -> io::Result<String> {
        let mut address = self.listener.local_addr()?;
        match address {
            SocketAddr::V4(_) if address.ip().is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) if address.ip().is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        Ok(format!("http://{address}/?token={}", self.access.token()))
    }

    /// A connection carries one request. Answers are made off the runtime's thread.
    pub async fn serve(self, source: impl Source) {
        let facts = Facts::new(self.home, Box::new(source));
        let site = Arc::new((self.access, facts));
        let places = Arc::new(Semaphore::new(limits::HTTP_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((socket, _)) = self.listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (site, place) = (site.clone(), Arc::new(place));
            let service = service_fn(move |request: hyper::Request<_>| {
                // An answer that is still being made keeps its place, even if its client has left.
                let (site, place, (head, _)) = (site.clone(), place.clone(), request.into_parts());
                tokio::task::spawn_blocking(move || {
                    let _place = place;
                    routes::answer(&site.0, &site.1, &head)
                })
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(limits::HTTP_HEAD_BYTES)
                .serve_connection(TokioIo::new(socket), service);
            tokio::spawn(tokio::time::timeout(limits::HTTP_EXCHANGE, connection));
        }
    }
}
