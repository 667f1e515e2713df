//! One connection to one board, which is made again whenever it fails.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::body::{Body, to_bytes};
use bytes::Bytes;
use http::{Request, Response, header::HOST};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use quorumpi_api::task::Task;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::Site;

/// The longest answer that is read.
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Line {
    site: Arc<dyn Site>,
    board: String,
    address: SocketAddr,
    patience: Duration,
    open: Option<(SendRequest<Body>, Task)>,
}

impl Line {
    pub fn new(site: Arc<dyn Site>, board: &str, address: SocketAddr, patience: Duration) -> Self {
        Self {
            site,
            board: board.into(),
            address,
            patience,
            open: None,
        }
    }

    /// The JSON at a path, if the board gives it.
    pub async fn read<T: DeserializeOwned>(&mut self, path: &str) -> Option<T> {
        serde_json::from_slice(&self.fetch(path).await?).ok()
    }

    /// The bytes at a path, if the board gives them.
    pub async fn fetch(&mut self, path: &str) -> Option<Bytes> {
        let answer = self.get(path).await;
        let answer = answer.inspect_err(|error| tracing::debug!(self.board, %error, "no answer"));
        let answer = answer.ok().filter(|it| it.status().is_success());
        answer.map(Response::into_body)
    }

    pub async fn get(&mut self, path: &str) -> Result<Response<Bytes>, Failure> {
        timeout(self.patience, self.exchange(path)).await?
    }

    /// The connection is put back only after a whole answer.
    async fn exchange(&mut self, path: &str) -> Result<Response<Bytes>, Failure> {
        let (mut sender, task) = match self.open.take() {
            Some(open) => open,
            None => self.connect().await?,
        };
        let request = Request::get(path).header(HOST, self.address.to_string());
        sender.ready().await?;
        let answer = sender.send_request(request.body(Body::empty())?).await?;
        let (head, body) = answer.into_parts();
        let body = to_bytes(Body::new(body), MAX_ANSWER_BYTES).await?;
        self.open = Some((sender, task));
        Ok(Response::from_parts(head, body))
    }

    async fn connect(&mut self) -> Result<(SendRequest<Body>, Task), Failure> {
        let stream = self.site.dial(&self.board, self.address).await?;
        stream.set_nodelay(true)?;
        let tls = TlsConnector::from(self.site.tls());
        let stream = tls.connect(ServerName::from(self.address.ip()), stream);
        let (sender, connection) = handshake(TokioIo::new(stream.await?)).await?;
        let task = Task::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "a connection to a board has ended");
            }
        });
        Ok((sender, task))
    }
}
