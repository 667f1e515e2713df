//! `quorumpi dashboard`: a link to the boards' dashboard, with a token in it.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use quorumpi_api::{
    lease::SYSTEM_NAMESPACE,
    sight::{ACCOUNT, PORT, ROOM_PORT},
};
use serde_json::json;

use crate::{
    client::{self, ClusterArg},
    student,
    terminal::say,
    token::duration,
};

/// How long the cluster has to answer.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "In a lab, use the link that `quorumpi lab status` prints: it has the controls too.

Example:
  quorumpi dashboard --ttl 4h"
)]
pub struct Args {
    /// How long the token lasts, in cluster time
    #[arg(long, value_name = "DURATION", default_value = "12h", value_parser = duration)]
    ttl: Duration,
    #[command(flatten)]
    cluster: ClusterArg,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.ttl >= Duration::from_secs(600),
        "a token must last at least 10m"
    );
    let (client, server) = client::find(&args.cluster).await?;
    let work = async {
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        student::apply(accounts.clone(), ACCOUNT, json!({})).await?;
        let token = student::issue(accounts, ACCOUNT, args.ttl).await?;
        anyhow::Ok((token, client::view(&client).await?))
    };
    let outcome = tokio::time::timeout(PATIENCE, work)
        .await
        .context("no answer");
    let (token, view) = outcome
        .flatten()
        .with_context(|| format!("cannot get a token from {server}"))?;
    let own = view.members.iter().find(|it| it.name == view.seen_by);
    let host = &own.context("the board that answered is no member")?.address;
    say(format!("https://{host}:{PORT}/#token={token}"))?;
    eprintln!(
        "\nTo show boards and Raft to the whole room at http://{host}:{ROOM_PORT}/, with no token:\n  \
         kubectl patch clusterconfig cluster --type merge -p '{{\"spec\": {{\"openDashboard\": true}}}}'"
    );
    Ok(ExitCode::SUCCESS)
}
