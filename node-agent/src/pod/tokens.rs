//! The service account tokens in a pod's volumes.
//!
//! Each is bound to its pod, so it dies with the pod. It is replaced when four fifths of its life
//! have passed, and a client reads the file again. While the API is away the old one stays.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::{
    authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec},
    core::v1::{Pod, ServiceAccount, ServiceAccountTokenProjection as Wish},
};
use kube::{Api, ResourceExt, api::PostParams};
use quorumpi_api::clock::Uptime;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::{Agent, heartbeat::explain};

/// How long one request may take.
const DEADLINE: Duration = Duration::from_secs(5);
/// The pause after one that failed.
const RETRY: Duration = Duration::from_secs(1);
/// The life of a token whose volume names none.
const DEFAULT_SECONDS: i64 = 3600;
/// The longest that a token is kept, however long it lives.
const LONGEST_KEPT: Duration = Duration::from_secs(24 * 3600);

/// A pod's tokens, by their lifetime and audience.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Tokens(BTreeMap<String, Token>);

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Token {
    /// Or why there has never been one.
    text: Result<String, String>,
    renew_at: Uptime,
}

fn seconds(wish: &Wish) -> i64 {
    wish.expiration_seconds.unwrap_or(DEFAULT_SECONDS)
}

fn key(wish: &Wish) -> String {
    format!(
        "{} {}",
        seconds(wish),
        wish.audience.as_deref().unwrap_or_default()
    )
}

impl Tokens {
    pub fn get(&self, wish: &Wish) -> Result<&str, String> {
        let token = self
            .0
            .get(&key(wish))
            .ok_or("the token has not been asked for yet")?;
        token
            .text
            .as_deref()
            .map_err(|why| format!("failed to fetch token: {why}"))
    }

    /// When [`Self::renewed`] will have something to do.
    pub fn due(&self) -> Option<Uptime> {
        self.0.values().map(|token| token.renew_at).min()
    }

    /// Asks for those that are missing or due.
    pub async fn renewed(mut self, agent: Arc<Agent>, pod: Arc<Pod>) -> Self {
        let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
        let sources = volumes
            .flat_map(|it| &it.projected)
            .flat_map(|it| &it.sources)
            .flatten();
        for wish in Vec::from_iter(sources.flat_map(|it| &it.service_account_token)) {
            if self
                .0
                .get(&key(wish))
                .is_none_or(|old| old.renew_at <= Uptime::now())
            {
                self.record(wish, request(&agent, &pod, wish).await, Uptime::now());
            }
        }
        self
    }

    fn record(&mut self, wish: &Wish, outcome: Result<String, String>, now: Uptime) {
        let life = Duration::from_secs(seconds(wish).unsigned_abs());
        let pause = outcome
            .as_ref()
            .map_or(RETRY, |_| LONGEST_KEPT.min(life / 5 * 4));
        let old = self.0.remove(&key(wish)).and_then(|old| old.text.ok());
        let (text, renew_at) = (outcome.or_else(|why| old.ok_or(why)), now + pause);
        self.0.insert(key(wish), Token { text, renew_at });
    }
}

async fn request(agent: &Agent, pod: &Pod, wish: &Wish) -> Result<String, String> {
    let request = TokenRequest {
        spec: TokenRequestSpec {
            audiences: wish.audience.iter().cloned().collect(),
            expiration_seconds: Some(seconds(wish)),
            bound_object_ref: Some(BoundObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                name: Some(pod.name_any()),
                uid: pod.uid(),
            }),
        },
        ..TokenRequest::default()
    };
    let account = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.service_account_name.as_deref());
    let api = Api::<ServiceAccount>::namespaced(
        agent.client.clone(),
        &pod.namespace().unwrap_or_default(),
    );
    agent.heartbeat.answered().await;
    let params = PostParams::default();
    let call = api.create_token_request(account.unwrap_or("default"), &params, &request);
    let answer = timeout(DEADLINE, call)
        .await
        .map_err(|_| format!("no answer in {DEADLINE:?}"))?;
    let status = answer.map_err(|error| explain(&error))?.status;
    Ok(status.ok_or("the answer holds none")?.token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_early_and_kept_while_that_fails() {
        let (mut tokens, wish) = (Tokens::default(), Wish::default());
        let at = |second| Uptime(0) + Duration::from_secs(second);
        for (now, outcome, shown, due) in [
            (
                0,
                Err("no account"),
                Err("failed to fetch token: no account".into()),
                1,
            ),
            (1, Ok("first"), Ok("first"), 2881),
            (2881, Err("no quorum"), Ok("first"), 2882),
            (2882, Ok("second"), Ok("second"), 5762),
        ] {
            tokens.record(&wish, outcome.map(Into::into).map_err(Into::into), at(now));
            assert_eq!((tokens.get(&wish), tokens.due()), (shown, Some(at(due))));
        }
    }
}
