//! An HTTPS client that shows replies just as they came.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use quorumpi_api::pki::{Credential, Pki};
use rustls::{ClientConfig, SignatureScheme, client::ResolvesClientCert, sign::CertifiedKey};
use serde_json::Value;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

/// The `Accept` header of `kubectl get`.
pub const AS_TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct User {
    pub server: SocketAddr,
    pub tls: ClientConfig,
    headers: HeaderMap,
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    pub text: String,
}

/// The lines of a watch.
pub struct Events(Incoming, Vec<u8>);

#[derive(Debug)]
struct NoCertificate;

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

impl User {
    pub fn new(server: SocketAddr, pki: &Pki) -> Self {
        let mut tls = pki.client(Credential::Member).unwrap();
        tls.resumption = rustls::client::Resumption::disabled();
        Self {
            server,
            tls,
            headers: HeaderMap::new(),
        }
    }

    pub fn anonymous(&self) -> Self {
        let mut user = self.clone();
        user.tls.client_auth_cert_resolver = Arc::new(NoCertificate);
        user
    }

    pub fn over_http2(&self) -> Self {
        let mut user = self.clone();
        user.tls.alpn_protocols = vec![b"h2".into()];
        user
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut user = self.clone();
        user.headers.insert(header, value.parse().unwrap());
        user
    }

    pub async fn open(
        &self,
        method: &str,
        path: &str,
        body: String,
    ) -> hyper::Result<Response<Incoming>> {
        let stream = TcpStream::connect(self.server).await.unwrap();
        let connector = TlsConnector::from(Arc::new(self.tls.clone()));
        let stream = TokioIo::new(
            connector
                .connect(self.server.ip().into(), stream)
                .await
                .unwrap(),
        );
        let request = Request::builder()
            .method(method)
            .uri(format!("https://{}{path}", self.server));
        let mut request = request.body(Full::new(bytes::Bytes::from(body))).unwrap();
        *request.headers_mut() = self.headers.clone();
        if self.tls.alpn_protocols.is_empty() {
            let (mut sender, connection) = conn::http1::handshake(stream).await?;
            tokio::spawn(connection);
            sender.send_request(request).await
        } else {
            let (mut sender, connection) =
                conn::http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            sender.send_request(request).await
        }
    }

    pub async fn send(&self, method: &str, path: &str, body: impl ToString) -> Reply {
        let exchange = async {
            let (head, body) = self
                .open(method, path, body.to_string())
                .await?
                .into_parts();
            let text = body.collect().await?.to_bytes().to_vec();
            let text = match head.headers.get("content-encoding") {
                Some(_) => {
                    std::io::read_to_string(flate2::read::GzDecoder::new(&text[..])).unwrap()
                }
                None => String::from_utf8(text).unwrap(),
            };
            hyper::Result::Ok(Reply {
                code: head.status.as_u16(),
                headers: head.headers,
                text,
            })
        };
        timeout(DEADLINE, exchange).await.unwrap().unwrap()
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, body).await
    }

    pub async fn put(&self, path: &str, body: &Value) -> Reply {
        self.send("PUT", path, body).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        let user = self.with("content-type", "application/strategic-merge-patch+json");
        user.send("PATCH", path, body).await
    }

    pub async fn apply(&self, path: &str, manager: &str, body: &Value) -> Reply {
        let user = self.with("content-type", "application/apply-patch+yaml");
        user.send("PATCH", &format!("{path}?fieldManager={manager}"), body)
            .await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, "").await
    }

    pub async fn watch(&self, path: &str) -> Events {
        let response = self.open("GET", path, String::new()).await.unwrap();
        assert_eq!(response.status(), 200, "{path}");
        Events(response.into_body(), Vec::new())
    }
}

impl Reply {
    /// The JSON of a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(self.code < 300, "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    /// The `Status` of a refusal, which must have this code and say this.
    #[track_caller]
    pub fn refused(&self, code: u16, words: &str) -> Value {
        assert_eq!(self.code, code, "{self:?}");
        let status: Value = serde_json::from_str(&self.text).unwrap();
        assert!(
            status["message"].as_str().unwrap().contains(words),
            "{self:?}"
        );
        status
    }

    pub fn warnings(&self) -> Vec<&str> {
        let values = self.headers.get_all("warning").iter();
        values.map(|value| value.to_str().unwrap()).collect()
    }
}

impl Events {
    /// The next event's type and object, unless the watch has ended.
    pub async fn next(&mut self) -> Option<(String, Value)> {
        loop {
            if let Some(end) = self.1.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.1.drain(..=end).collect();
                let mut event: Value = serde_json::from_slice(&line).unwrap();
                return Some((
                    event["type"].as_str().unwrap().into(),
                    event["object"].take(),
                ));
            }
            let frame = timeout(DEADLINE, self.0.frame())
                .await
                .expect("no event came")?;
            self.1.extend(frame.unwrap().into_data().unwrap());
        }
    }

    /// The object of the next event, which must be of this type.
    pub async fn expect(&mut self, event_type: &str) -> Value {
        let (seen, object) = self.next().await.expect("the watch ended");
        assert_eq!(seen, event_type, "{object}");
        object
    }
}

/// An object's `resourceVersion`.
pub fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}
