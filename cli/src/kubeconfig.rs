//! `quorumpi kubeconfig`: an administrator's credentials, signed on the spot with a member's CA.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use quorumpi_api::config::{API_PORT, BoardConfig};
use serde_json::json;

use crate::{client::BoardArg, pki, terminal};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Run it as root. Whoever holds what it prints can do anything to the cluster, for ever.

Example:
  (umask 077; ssh cp1 sudo quorumpi kubeconfig > cluster.yaml)"
)]
pub struct Args {
    /// The API's URL [default: the floating address]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    server: Option<String>,
    #[command(flatten)]
    board: BoardArg,
}

/// Reads an API server's URL from the command line.
pub fn https_url(text: &str) -> Result<String, &'static str> {
    match text.parse::<Uri>() {
        Ok(url) if url.scheme_str() == Some("https") => Ok(text.into()),
        _ => Err("write it like https://10.76.0.11:6443"),
    }
}

/// Prints a kubeconfig.
pub fn run(args: &Args) -> Result<ExitCode> {
    let config = args.board.load()?;
    let floating = format!("https://{}:{API_PORT}", config.cluster.floating_address);
    let server = args.server.as_ref().unwrap_or(&floating);
    terminal::write(for_administrator(&config, server)?.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// A kubeconfig for the API at the URL `server`, with a new certificate and key inside.
pub fn for_administrator(config: &BoardConfig, server: &str) -> Result<String> {
    let name = &config.name;
    ensure!(
        config.is_member(),
        "{name} is a worker, and holds no administrator's keys; run this on a control-plane board"
    );
    ensure!(
        pki::has_joined(config)?,
        "{name} belongs to no cluster yet; run `quorumpi init` or `quorumpi join` first"
    );
    let admin = pki::authority(config)?.administrator()?;
    let ca = config.pki().ca_identity()?.certificate;
    let [certificate, key] = [admin.certificate, admin.key].map(|pem| BASE64_STANDARD.encode(pem));
    let credentials = [
        ("client-certificate-data", certificate),
        ("client-key-data", key),
    ];
    Ok(compose(server, &ca, "quorumpi-admin", &credentials, None))
}

/// A kubeconfig with one user, who starts in `namespace`. `ca` is PEM.
pub fn compose(
    server: &str,
    ca: &str,
    user: &str,
    credentials: &[(&str, String)],
    namespace: Option<&str>,
) -> String {
    // A JSON string is a YAML one, whatever it holds.
    let (server, ca) = (json!(server), BASE64_STANDARD.encode(ca));
    let namespace = namespace
        .map(|name| format!("    namespace: {}\n", json!(name)))
        .unwrap_or_default();
    let credentials = String::from_iter(
        credentials
            .iter()
            .map(|(field, value)| format!("    {field}: {value}\n")),
    );
    format!(
        "apiVersion: v1
kind: Config
current-context: quorumpi
contexts:
- name: quorumpi
  context:
    cluster: quorumpi
    user: {user}
{namespace}clusters:
- name: quorumpi
  cluster:
    server: {server}
    certificate-authority-data: {ca}
users:
- name: {user}
  user:
{credentials}"
    )
}
