//! As many requests as 64 connections can make, each waiting for its answer.

use std::{cell::RefCell, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use futures::future::try_join_all;
use http::Method;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    client::{Line, Server},
    figures::{RATE, quantile, record},
};

const CONNECTIONS: usize = 64;
const LONGEST: Duration = Duration::from_secs(10);
/// Three runs of this many fit into our store's quota.
const MOST_WRITES: usize = 10_000;

pub struct Load {
    pub rate: f64,
    pub p99_millis: f64,
}

impl Load {
    pub fn record(&self, name: &str) {
        record(name, RATE, self.rate);
        record(&format!("{name}: 99th percentile"), "ms", self.p99_millis);
    }
}

/// Creates ConfigMaps of 1 KB. Their text is random, so that compression gains little.
pub async fn writes(servers: &[Server], namespace: &str) -> Result<Load> {
    let body = || {
        let text = String::from_iter((0..1024).map(|_| fastrand::alphanumeric()));
        let name = format!("load-{:x}", fastrand::u64(..));
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"text": text}});
        Bytes::from(object.to_string())
    };
    let bodies = Vec::from_iter((0..MOST_WRITES).map(|_| body()));
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    run(servers, Method::POST, &path, bodies.into_iter()).await
}

/// Reads one ConfigMap of about 1 KB, linearizably.
pub async fn reads(servers: &[Server], namespace: &str) -> Result<Load> {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps/kube-root-ca.crt");
    run(
        servers,
        Method::GET,
        &path,
        std::iter::repeat_n(Bytes::new(), 50_000),
    )
    .await
}

async fn run(
    servers: &[Server],
    method: Method,
    path: &str,
    bodies: impl Iterator<Item = Bytes>,
) -> Result<Load> {
    let lines = try_join_all(servers.iter().cycle().take(CONNECTIONS).map(Server::line)).await?;
    let (bodies, began) = (RefCell::new(bodies), Instant::now());
    let next = || {
        bodies
            .borrow_mut()
            .next()
            .filter(|_| began.elapsed() < LONGEST)
    };
    let work = async |mut line: Line| {
        let mut millis = Vec::new();
        while let Some(body) = next() {
            let sent = Instant::now();
            line.send(method.clone(), path, body).await?;
            millis.push(sent.elapsed().as_secs_f64() * 1e3);
        }
        anyhow::Ok(millis)
    };
    let millis = try_join_all(lines.into_iter().map(work)).await?.concat();
    Ok(Load {
        rate: millis.len() as f64 / began.elapsed().as_secs_f64(),
        p99_millis: quantile(&millis, 0.99),
    })
}
