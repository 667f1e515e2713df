//! A lean client, since it shares two cores with what it measures.

use std::{net::Ipv4Addr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::{client::ConfigExt, config::Kubeconfig};
use quorumpi_api::{config::API_PORT, task::Task};
use rustls::ClientConfig;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

/// Far longer than anything should take.
pub const DEADLINE: Duration = Duration::from_secs(180);

/// Tries something again and again, each time for at most `patience`, until it succeeds.
pub async fn until<T>(
    what: &str,
    patience: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        let outcome = timeout(patience, attempt()).await;
        match outcome.unwrap_or_else(|late| Err(late.into())) {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > DEADLINE => bail!("gave up on {what}: {error:#}"),
            Err(_) => sleep((began.elapsed() / 50).max(Duration::from_millis(10))).await,
        }
    }
}

/// One API server, and who to be there.
#[derive(Clone)]
pub struct Server {
    pub address: Ipv4Addr,
    pub tls: ClientConfig,
}

/// The credentials in a kubeconfig.
pub async fn credentials(kubeconfig: Kubeconfig) -> Result<(kube::Config, ClientConfig)> {
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    let tls = config.rustls_client_config()?;
    Ok((config, tls))
}

impl Server {
    /// The servers at these addresses, for the user of a kubeconfig.
    pub async fn all(kubeconfig: &Path, addresses: &[Ipv4Addr]) -> Result<Vec<Self>> {
        let (_, tls) = credentials(Kubeconfig::read_from(kubeconfig)?).await?;
        let at = |&address| Self {
            address,
            tls: tls.clone(),
        };
        Ok(addresses.iter().map(at).collect())
    }

    async fn dial(&self, protocol: &str) -> Result<TokioIo<TlsStream<TcpStream>>> {
        let stream = TcpStream::connect((self.address, API_PORT)).await?;
        stream.set_nodelay(true)?;
        let mut tls = self.tls.clone();
        tls.alpn_protocols = vec![protocol.into()];
        let connector = TlsConnector::from(Arc::new(tls));
        Ok(TokioIo::new(
            connector.connect(self.address.into(), stream).await?,
        ))
    }

    /// An HTTP/2 connection, which carries many requests at once.
    pub async fn connect(&self) -> Result<Client> {
        let stream = self.dial("h2").await?;
        let (sender, connection) = conn::http2::handshake(TokioExecutor::new(), stream).await?;
        Ok(Client {
            sender,
            origin: format!("https://{}:{API_PORT}", self.address),
            _connection: Arc::new(Task::spawn(async { drop(connection.await) })),
        })
    }

    /// An HTTP/1.1 connection, which carries one.
    pub async fn line(&self) -> Result<Line> {
        let (sender, connection) = conn::http1::handshake(self.dial("http/1.1").await?).await?;
        Ok(Line {
            sender,
            _connection: Task::spawn(async { drop(connection.await) }),
        })
    }
}

fn request(method: Method, uri: &str, body: Bytes) -> Result<Request<Full<Bytes>>> {
    let media_type = match method {
        Method::PATCH => "application/merge-patch+json",
        _ => "application/json",
    };
    let request = Request::builder().method(method).uri(uri);
    let request = request.header(header::CONTENT_TYPE, media_type);
    Ok(request
        .header(header::USER_AGENT, "bench")
        .body(body.into())?)
}

/// The server's no.
#[derive(Debug)]
pub struct Refusal(pub StatusCode);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// Takes a refusal with this code for success.
pub fn allowing<T>(code: StatusCode, outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if error.downcast_ref().is_none_or(|Refusal(it)| *it != code) => Err(error),
        _ => Ok(()),
    }
}

async fn accepted(response: Response<Incoming>) -> Result<Incoming> {
    let code = response.status();
    if code.is_success() {
        return Ok(response.into_body());
    }
    let why = response.into_body().collect().await?.to_bytes();
    Err(anyhow!("{}", String::from_utf8_lossy(&why)).context(Refusal(code)))
}

pub struct Line {
    sender: conn::http1::SendRequest<Full<Bytes>>,
    _connection: Task,
}

impl Line {
    pub async fn send(&mut self, method: Method, path: &str, body: Bytes) -> Result<()> {
        let mut request = request(method, path, body)?;
        let host = header::HeaderValue::from_static("kubernetes");
        request.headers_mut().insert(header::HOST, host);
        self.sender.ready().await?;
        let answer = accepted(self.sender.send_request(request).await?).await?;
        answer.collect().await?;
        Ok(())
    }
}

#[derive(Clone)]
pub struct Client {
    sender: conn::http2::SendRequest<Full<Bytes>>,
    origin: String,
    _connection: Arc<Task>,
}

impl Client {
    async fn open(&self, method: Method, path: &str, body: Bytes) -> Result<Incoming> {
        let request = request(method, &format!("{}{path}", self.origin), body)?;
        let answer = accepted(self.sender.clone().send_request(request).await?).await;
        answer.with_context(|| path.to_owned())
    }

    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Bytes> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let answer = self.open(method, path, body.into()).await?;
        Ok(answer.collect().await?.to_bytes())
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_slice(
            &self.send(Method::GET, path, None).await?,
        )?)
    }

    /// Makes an object, unless an earlier try has.
    pub async fn create(&self, path: &str, object: &Value) -> Result<()> {
        allowing(
            StatusCode::CONFLICT,
            self.send(Method::POST, path, Some(object)).await,
        )
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Result<()> {
        self.send(Method::PATCH, path, Some(patch)).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        allowing(
            StatusCode::NOT_FOUND,
            self.send(Method::DELETE, path, None).await,
        )
    }

    /// Follows what is at a path, which must end in a query.
    pub async fn watch(&self, path: &str) -> Result<Watch> {
        // Without a version, Kubernetes waits for news that etcd 3.4 does not send.
        let path = format!("{path}&watch=true&resourceVersion=0");
        Ok(Watch {
            body: self.open(Method::GET, &path, Bytes::new()).await?,
            buffer: Vec::new(),
            taken: 0,
            _client: self.clone(),
        })
    }
}

pub struct Watch {
    body: Incoming,
    buffer: Vec<u8>,
    taken: usize,
    _client: Client,
}

#[derive(Deserialize)]
pub struct Event<T> {
    #[serde(rename = "type")]
    pub type_: String,
    pub object: T,
}

impl Watch {
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Event<T>> {
        loop {
            let rest = &self.buffer[self.taken..];
            if let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
                let line = &rest[..end];
                self.taken += end + 1;
                let failed = line.starts_with(br#"{"type":"ERROR""#);
                ensure!(!failed, "a watch failed: {}", String::from_utf8_lossy(line));
                return Ok(serde_json::from_slice(line)?);
            }
            self.buffer.drain(..std::mem::take(&mut self.taken));
            let frame = self.body.frame().await.context("a watch has ended")??;
            self.buffer
                .extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}
