//! `quorumpi trace`: why a pod is where it is.
//!
//! Of the steps from a Deployment to a container, it shows one: the scheduler's choice.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use quorumpi_api::{
    placement::{Record, SUBRESOURCE},
    selector::is_dns_subdomain,
};
use serde_json::json;

use crate::{
    client::{self, ClusterArg},
    terminal::{Style, say},
};

/// The scheduler's choice is the ninth of the twelve steps.
const STEP: u32 = 9;
/// Longer than a member waits for another.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  quorumpi trace pod/hello-7d4b9c8f6x-k2m5q
  quorumpi trace pod/db-0 --namespace class --json")]
pub struct Args {
    /// The pod
    #[arg(value_name = "pod/NAME", value_parser = pod_name)]
    pod: String,
    /// Its namespace [default: the kubeconfig's]
    #[arg(long, short, value_parser = dns_name)]
    namespace: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArg,
}

fn dns_name(text: &str) -> Result<String, &'static str> {
    let name = is_dns_subdomain(text).then(|| text.into());
    name.ok_or("a name has only lower-case letters, digits, '-' and '.'")
}

fn pod_name(text: &str) -> Result<String, &'static str> {
    match text.split_once('/') {
        Some(("pod" | "pods" | "po", name)) => dns_name(name),
        _ => Err("only pods can be traced; write pod/NAME, as `kubectl get pods -o name` does"),
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (client, server) = client::find(&args.cluster).await?;
    let namespace = args
        .namespace
        .as_deref()
        .unwrap_or(client.default_namespace());
    let path = format!(
        "/api/v1/namespaces/{namespace}/pods/{}/{SUBRESOURCE}",
        args.pod
    );
    let answer = client.request::<Record>(http::Request::get(path).body(Vec::new())?);
    let answer = tokio::time::timeout(PATIENCE, answer).await;
    let record = answer
        .with_context(|| format!("no answer from {server}"))?
        .map_err(client::explain)?;
    if args.json {
        let mut step = json!(record);
        step["step"] = STEP.into();
        say(serde_json::to_string_pretty(&json!({"steps": [step]}))?)?;
    } else {
        say(describe(&args.pod, &record))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(pod: &str, record: &Record) -> String {
    let choice = match &record.node {
        Some(node) => Style::Green.paint(format!("chose {node}")),
        None => Style::Red.paint("found no node"),
    };
    let Record {
        board,
        time,
        revision,
        ..
    } = record;
    let mut lines = vec![format!(
        "The scheduler on {board} {choice} for {pod}, at {time:.3} and revision {revision}."
    )];
    lines.extend(record.message.clone());
    if !record.victims.is_empty() {
        lines.push(format!(
            "To make room it preempts {}.",
            record.victims.join(", ")
        ));
    }
    let row = |node: &str, score: &str, why: &str| format!("{node:<12} {score:<8} {why}");
    lines.push(format!(
        "\n{}",
        Style::Bold.paint(row("NODE", "SCORE", "WHY"))
    ));
    for ranked in &record.ranked {
        let points = ranked.points.iter().filter(|(_, points)| **points != 0);
        let points = Vec::from_iter(points.map(|(rule, points)| format!("{rule} {points}")));
        lines.push(row(
            &ranked.node,
            &ranked.score.to_string(),
            &points.join(", "),
        ));
    }
    for refused in &record.refused {
        let why = format!("{}: {}", refused.filter, refused.reasons.join(", "));
        lines.push(row(&refused.node, "refused", &why));
    }
    lines.join("\n")
}
