//! `quorumpi init`: makes a cluster of one board, which the others then join.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use quorumpi_api::{
    address,
    pki::{CA_FILE, CA_KEY_FILE, Credential, TOKEN_KEY_FILE},
};
use quorumpi_control_plane::{Start, is_restoring, prepare_store, restore_store};

use crate::{
    backup,
    client::BoardArg,
    pki::{self, Authority, Keys},
    terminal::say,
};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Run it as root, on one board only. It does nothing if it has been done.

Example:
  sudo quorumpi init && sudo systemctl start quorumpi.target"
)]
pub struct Args {
    /// Go on from this backup of a cluster whose members are all gone, with its keys and objects
    #[arg(long, value_name = "FILE")]
    from_backup: Option<PathBuf>,
    #[command(flatten)]
    board: BoardArg,
}

/// Makes whatever is missing of the CA, the keys and the store's folder.
pub fn run(args: &Args) -> Result<ExitCode> {
    let config = args.board.load()?;
    let name = &config.name;
    ensure!(
        config.is_member(),
        "{name} is not in cluster.members, so it is a worker; run this on a control-plane board, \
         and `quorumpi join` here"
    );
    let archive = args.from_backup.as_deref().map(backup::load).transpose()?;
    if pki::has_joined(&config)? {
        ensure!(
            archive.is_none(),
            "nothing was changed, since {name} belongs to a cluster; use `quorumpi backup restore`, \
             or reset the board first"
        );
        address::check_certificates(&config)?;
        say(format!("already done: {name} belongs to a cluster"))?;
        return Ok(ExitCode::SUCCESS);
    }
    address::is_assigned(&config)?;
    let keys = Keys::lock(&config)?;
    if let Some(archive) = archive {
        let (ca, token_key) = (archive.ca(), archive.token_key().to_owned());
        restore_store(&config, archive, None)?;
        keys.write(TOKEN_KEY_FILE, &token_key)?;
        keys.write_identity((CA_FILE, CA_KEY_FILE), &ca)?;
    }
    prepare_store(&config, Start::Alone)?;
    // Other boards may already trust a CA that is here.
    if !pki::has(&config, CA_FILE)? {
        ensure!(
            !is_restoring(&config)?,
            "a rebuild of {name} was cut short before its keys were written; run it again, with \
             the backup"
        );
        keys.write_identity((CA_FILE, CA_KEY_FILE), &Authority::generate()?)?;
    }
    let authority = pki::authority(&config)?;
    if !pki::has(&config, TOKEN_KEY_FILE)? {
        keys.write(TOKEN_KEY_FILE, &pki::new_key()?)?;
    }
    for credential in [Credential::Member, Credential::Node] {
        keys.write_identity(credential.files(), &authority.board(&config, credential)?)?;
    }
    say(format!(
        "{name} has founded a cluster. Start it with `systemctl start quorumpi.target`. Then \
         `quorumpi kubeconfig` prints a kubeconfig, and `quorumpi token create` lets a board join."
    ))?;
    Ok(ExitCode::SUCCESS)
}
