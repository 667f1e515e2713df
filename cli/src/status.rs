//! `quorumpi status`: one member's view of the cluster, which it gives even without a quorum.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow};
use quorumpi_api::status::Account;

use crate::{
    client::{self, ClusterArg},
    terminal::{Style, say},
};

/// How long the cluster has to answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// Prints the view, and exits with 1 if the cluster is unhealthy.
pub async fn run(cluster: &ClusterArg, json: bool) -> Result<ExitCode> {
    let (client, server) = client::find(cluster).await?;
    let account = tokio::time::timeout(PATIENCE, client::account(&client)).await;
    let account = account.context("no answer").flatten().map_err(|error| {
        anyhow!(
            "cannot get the status from {server}: {error}; check that the kubeconfig is this \
             cluster's, and that a control-plane board has power and a cable"
        )
    })?;
    if json {
        say(serde_json::to_string_pretty(&account)?)?;
    } else {
        say(describe(&account))?;
    }
    let healthy = account.view.quorum && account.view.alerts.is_empty();
    Ok(if healthy {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn describe(Account { view, firing }: &Account) -> String {
    let verdict = if view.quorum {
        Style::Green
    } else {
        Style::Red
    };
    let known = if view.quorum {
        ""
    } else {
        "; leases and nodes are as it last knew them"
    };
    let mut lines = vec![
        verdict.paint(&view.summary),
        format!(
            "As {} sees it, at term {} and revision {}{known}.",
            view.seen_by, view.term, view.revision
        ),
    ];
    let heading = |a, b, c| format!("\n{}", Style::Bold.paint(row(a, b, c)));
    lines.push(heading("MEMBER", "ADDRESS", "STATE"));
    for member in &view.members {
        let state = if !member.reachable {
            let role = if member.voter { "" } else { "learner, " };
            Style::Red.paint(format!("{role}silent for {}s", member.silent_millis / 1000))
        } else if !member.voter {
            "learner, catching up".into()
        } else if view.leader.as_ref() == Some(&member.name) {
            Style::Yellow.paint("leader")
        } else {
            "in touch".into()
        };
        lines.push(row(&member.name, &member.address, &state));
    }
    lines.push(heading("LEASE", "HOLDER", "EPOCH"));
    for lease in &view.leases {
        let expired = if lease.expired { " (expired)" } else { "" };
        lines.push(row(
            &lease.name,
            &lease.holder,
            &format!("{}{expired}", lease.epoch),
        ));
    }
    lines.push(heading("NODE", "STATUS", "PODS"));
    for node in &view.nodes {
        let status = if node.ready { "Ready" } else { "NotReady" };
        lines.push(row(&node.name, status, &node.pods.to_string()));
    }
    if !view.alerts.is_empty() {
        lines.push(format!("\n{}", Style::Bold.paint("ALERTS")));
        for (place, message) in view.alerts.iter().enumerate() {
            // An earlier release's member gives no names.
            let name = firing.get(place).map(|alert| format!(" [{}]", alert.name));
            lines.push(Style::Red.paint(message) + &name.unwrap_or_default());
        }
    }
    lines.join("\n")
}

fn row(first: &str, second: &str, third: &str) -> String {
    format!("{first:<24} {second:<16} {third}")
}
