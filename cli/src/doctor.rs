//! `quorumpi doctor`: what this machine lacks, and the command that supplies it.

use std::{env, process::ExitCode};

use anyhow::{Context, Result, ensure};
use quorumpi_api::{address, config::BoardConfig, pki::Credential};

use crate::{
    client::BoardArg,
    lab, pki,
    terminal::{Style, say},
};

/// What was looked for, and how that went.
type Check = (&'static str, Result<()>);

/// Prints one line for each check, and exits with 1 if any fails. A machine with a board's
/// configuration is checked as a board, and any other as the host of a lab.
pub fn run(board: &BoardArg) -> Result<ExitCode> {
    let mut checks = vec![
        ("the three daemons", lab::daemon_folder().map(drop)),
        ("runc, conmon and a static busybox", container_programs()),
        ("nft", nft()),
        ("the memory cgroup", memory_cgroup()),
    ];
    let shortfall = lab::cgroup_shortfall().filter(|_| !board.is_present());
    if board.is_present() {
        checks.extend(board_checks(board));
    } else {
        // Last, because this process stays in the namespaces that it makes.
        checks.push((
            "namespaces, bridges and veth links for a lab",
            lab::try_out(),
        ));
    }
    for (subject, outcome) in &checks {
        match outcome {
            Ok(()) => say(format!("{}       {subject}", Style::Green.paint("ok")))?,
            Err(error) => say(format!(
                "{}  {subject}: {error:#}",
                Style::Red.paint("missing")
            ))?,
        }
    }
    if let Some(shortfall) = shortfall {
        say(format!("{}     {shortfall}", Style::Yellow.paint("note")))?;
    }
    let path = env::var_os("PATH").unwrap_or_default();
    if env::split_paths(&path).any(|folder| folder.join("kubectl").is_file()) {
        say(format!("{}       kubectl", Style::Green.paint("ok")))?;
    } else if !board.is_present() {
        say(format!(
            "{}     kubectl is not in PATH. Boards do without it, but you will want it: \
             see https://kubernetes.io/docs/tasks/tools/",
            Style::Yellow.paint("note")
        ))?;
    }
    let healthy = checks.iter().all(|(_, outcome)| outcome.is_ok());
    Ok(if healthy {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Fails unless the node agent will find the programs that it runs.
pub fn container_programs() -> Result<()> {
    let missing = quorumpi_node_agent::missing_programs();
    let complaints: Vec<_> = missing.iter().map(ToString::to_string).collect();
    ensure!(complaints.is_empty(), "{}", complaints.join("\n"));
    Ok(())
}

fn nft() -> Result<()> {
    Ok(quorumpi_node_agent::check_nft()?)
}

fn memory_cgroup() -> Result<()> {
    Ok(quorumpi_node_agent::check_memory_cgroup()?)
}

/// What a board needs, besides its programs.
fn board_checks(board: &BoardArg) -> Vec<Check> {
    let config = match board.load() {
        Ok(config) => config,
        Err(error) => return vec![("the board's configuration", Err(error))],
    };
    vec![
        ("the board's configuration", Ok(())),
        ("the board's address", own_address(&config)),
        ("the board's certificates", certificates(&config)),
    ]
}

fn own_address(config: &BoardConfig) -> Result<()> {
    let (interface, address) = (&config.interface, config.address);
    ensure!(
        address::hardware_address(interface).is_some(),
        "there is no interface {interface}; `ip link` lists them, and board.toml must name the wired one"
    );
    ensure!(
        address::is_assigned(config)?,
        "{interface} does not have {address} yet, and the daemons wait for it; check the cable and \
         the network's settings"
    );
    Ok(())
}

fn certificates(config: &BoardConfig) -> Result<()> {
    ensure!(
        pki::has_joined(config)?,
        "there are none; run `quorumpi join` with a token, or `quorumpi init` on a cluster's first board"
    );
    address::check_certificates(config)?;
    config.pki().client(Credential::Node)?;
    if config.is_member() {
        config.pki().client(Credential::Member)?;
        config.pki().token_key()?;
        pki::authority(config).context("no board can join through this one")?;
    }
    Ok(())
}
