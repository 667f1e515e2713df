//! Asking for a version through the ClusterVersion, and following what comes of it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use quorumpi_api::{
    alert::tame,
    board::{Report, is_ready},
    platform::{ClusterVersion, FAILING, PROGRESSING, RELEASE_ACCEPTED, VERSION_NAME},
    release::Release,
};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    client::explain,
    terminal::{Style, say},
};

/// How long the cluster has to answer one question.
const PATIENCE: Duration = Duration::from_secs(30);
/// The pause between looks. A watch would end with each API server that restarts.
const PAUSE: Duration = Duration::from_millis(300);
/// How long it may stay silent before that is mentioned, and before this command gives up on it.
const QUIET: Duration = Duration::from_secs(5);
const LOST: Duration = Duration::from_secs(600);

/// An answer that asking again would not change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refused(String);

pub async fn ask<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match timeout(PATIENCE, call)
        .await
        .context("the cluster does not answer")?
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Err(Refused(
            "the cluster has no ClusterVersion, so its release cannot take bundles; upgrade its packages".into()
        ).into()),
        Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => Err(Refused(status.message).into()),
        answer => answer.map_err(explain),
    }
}

pub async fn version(client: &Client) -> Result<ClusterVersion> {
    ask(Api::all(client.clone()).get(VERSION_NAME)).await
}

/// Asks for `release`. Says whether the cluster reached it or, with `no_wait`, set out for it.
pub async fn request(client: &Client, release: &Release, no_wait: bool) -> Result<bool> {
    let (api, mut generation) = (Api::<ClusterVersion>::all(client.clone()), 0);
    // Only a change is a request, and the last one may have been for the same release.
    for wish in [None, Some(release)] {
        let patch = Patch::Merge(json!({"spec": {"desiredUpdate": wish}}));
        let version = ask(api.patch(VERSION_NAME, &PatchParams::default(), &patch)).await;
        generation = version
            .context("cannot ask for the upgrade")?
            .metadata
            .generation
            .unwrap_or(0);
    }
    let is_answered = |it: &ClusterVersion| it.status.observed_generation >= generation;
    let status = follow(client, is_answered).await?.status;
    if let Some(refusal) = status.conditions.when(RELEASE_ACCEPTED, false) {
        bail!("{}", refusal.message);
    } else if no_wait {
        say(format!(
            "The move to {} has begun; `quorumpi upgrade status` follows it.",
            release.version
        ))?;
        return Ok(true);
    }
    let version = follow(client, |it| it.status.under_way().is_none()).await?;
    Ok(conclude(&version)? && version.status.desired == *release)
}

/// Prints each step as it comes, until `is_done`.
async fn follow(
    client: &Client,
    is_done: impl Fn(&ClusterVersion) -> bool,
) -> Result<ClusterVersion> {
    let (mut said, mut heard) = (String::new(), Instant::now());
    loop {
        let news = match version(client).await {
            Ok(version) if is_done(&version) => return Ok(version),
            Ok(version) => {
                heard = Instant::now();
                let progress = version.status.conditions.when(PROGRESSING, true);
                progress.map(|it| it.message.clone())
            }
            Err(error) if heard.elapsed() > LOST => {
                bail!(
                    "{error}; the upgrade goes on when the cluster does, and `quorumpi upgrade status` shows it"
                )
            }
            Err(error) if error.is::<Refused>() => return Err(error),
            Err(_) => (heard.elapsed() > QUIET).then(|| "Waiting for the cluster to answer".into()),
        };
        if let Some(news) = news.filter(|news| *news != said) {
            say(&news)?;
            said = news;
        }
        sleep(PAUSE).await;
    }
}

/// Prints where the cluster stands, and says whether that is without a failure.
fn conclude(version: &ClusterVersion) -> Result<bool> {
    let conditions = &version.status.conditions;
    let failure = conditions.when(FAILING, true);
    if let Some(failure) = failure {
        say(Style::Red.paint(&failure.message))?;
    }
    let progress = conditions.get(PROGRESSING);
    say(progress.map_or("No board has reported its version yet", |it| &it.message))?;
    Ok(failure.is_none())
}

pub async fn status(client: &Client, json: bool, wait: bool) -> Result<bool> {
    let is_idle = |it: &ClusterVersion| {
        Some(it.status.observed_generation) >= it.metadata.generation
            && it.status.under_way().is_none()
    };
    let version = match wait {
        true => follow(client, is_idle).await?,
        false => version(client).await?,
    };
    if json {
        say(serde_json::to_string_pretty(&version)?)?;
        return Ok(version.status.conditions.when(FAILING, true).is_none());
    }
    let is_well = conclude(&version)?;
    if let Some(refusal) = version.status.conditions.when(RELEASE_ACCEPTED, false) {
        say(Style::Yellow.paint(&refusal.message))?;
    }
    let row = |a: &str, b: &str, c: &str| format!("{a:<24} {b:<24} {c}");
    say(format!(
        "\n{}",
        Style::Bold.paint(row("BOARD", "VERSION", "STATE"))
    ))?;
    let turn = version.status.turn.as_ref().map(|turn| &turn.board);
    for node in &ask(Api::<Node>::all(client.clone()).list(&Default::default())).await? {
        let (name, report) = (node.name_any(), Report::of(node).unwrap_or_default());
        let state = match report.on_trial {
            _ if !is_ready(node) => "not ready",
            true => "on trial",
            false if turn == Some(&name) => "restarting",
            false => "running",
        };
        say(row(&name, &tame(&report.version), state))?;
    }
    say(format!(
        "\n{}",
        Style::Bold.paint(row("HISTORY", "BEGUN", "STATE"))
    ))?;
    for update in &version.status.history {
        let time = update.started_time.as_ref().map(|it| it.0.to_string());
        say(row(
            &update.release.version,
            &time.unwrap_or_default(),
            &update.state,
        ))?;
    }
    Ok(is_well)
}
