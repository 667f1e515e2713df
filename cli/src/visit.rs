//! One plain HTTP request to an application, as its users would make it.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use axum::body::{Body, to_bytes};
use http::{Request, StatusCode, header::HOST};
use hyper_util::rt::TokioIo;
use quorumpi_api::task::Task;
use tokio::{net::TcpStream, time::timeout};

/// Less than the second after which TCP would try again by itself.
const PATIENCE: Duration = Duration::from_millis(900);
const MAX_PAGE_BYTES: usize = 4096;

/// Asks the ingress at `address` for the front page of `host`.
pub async fn visit(address: SocketAddr, host: &str) -> Result<(StatusCode, String)> {
    let exchange = async {
        let stream = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        // Whatever ends the connection also fails the request, which reports it.
        let _connection = Task::spawn(async { drop(connection.await) });
        let request = Request::get("/").header(HOST, host).body(Body::empty())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let page = to_bytes(Body::new(body), MAX_PAGE_BYTES).await?;
        Ok((head.status, String::from_utf8_lossy(&page).into_owned()))
    };
    timeout(PATIENCE, exchange)
        .await
        .ok()
        .context("no answer in time")?
}
