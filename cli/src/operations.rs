//! Calling the routes of [`quorumpi_api::operations`].

use std::time::Duration;

use anyhow::{Context, Result};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use kube::{Client, core::Status};
use quorumpi_api::operations::{MemberList, PREFIX};
use quorumpi_control_plane::Archive;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::client::{self, ClusterArg};

/// How long a call may take, and one that carries a backup.
const PATIENCE: Duration = Duration::from_secs(20);
const PATIENCE_WITH_A_BACKUP: Duration = Duration::from_secs(600);

/// Why a call did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The cluster said no, and changed nothing.
    #[error("{0}")]
    Refused(String),
    /// No answer came, or the cluster cannot serve now.
    #[error("{0}")]
    Unsure(String),
}

pub struct Operations {
    client: Client,
    server: String,
}

impl Operations {
    pub async fn find(cluster: &ClusterArg) -> Result<Self> {
        let (client, server) = client::find(cluster).await?;
        Ok(Self::new(client, server))
    }

    pub fn new(client: Client, server: String) -> Self {
        Self { client, server }
    }

    pub async fn members(&self) -> Result<MemberList> {
        self.ask(Method::GET, "members", Vec::new()).await
    }

    /// Makes a call whose answer is JSON.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
    ) -> Result<T> {
        let answer = self.call(method, route, body).await?;
        serde_json::from_slice(&answer).context("the cluster's answer cannot be read")
    }

    pub async fn call(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, Failure> {
        let patience = match route.split('?').next() {
            Some("backup" | "restore") => PATIENCE_WITH_A_BACKUP,
            _ => PATIENCE,
        };
        let exchange = async {
            let request = Request::builder()
                .method(method)
                .uri(format!("{PREFIX}{route}"));
            let response = self.client.send(request.body(body.into())?).await;
            let (head, body) = response.map_err(client::explain)?.into_parts();
            let body = Limited::new(body, Archive::MAX_BYTES).collect().await;
            let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
            anyhow::Ok((head.status, Vec::from(body)))
        };
        let answer = timeout(patience, exchange)
            .await
            .context("it took too long");
        let (code, body) = answer
            .flatten()
            .map_err(|error| Failure::Unsure(format!("no answer from {}: {error}", self.server)))?;
        if code.is_success() {
            return Ok(body);
        }
        let status = serde_json::from_slice::<Status>(&body);
        let why = status.map_or_else(|_| format!("HTTP {code}"), |status| status.message);
        Err(match code {
            StatusCode::SERVICE_UNAVAILABLE => Failure::Unsure(why),
            _ => Failure::Refused(why),
        })
    }
}
