//! Writes what each board would carry on its card: a configuration file, certificates and keys.
//!
//! Keys are made once and kept. Configuration files are written afresh from the plan. The first
//! boards are given their certificates, so that a lab starts quickly; a later one gets a join token.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use quorumpi_api::{
    config::{BoardConfig, BoardFile, FirmwareConfig, Paths},
    pki::{CA_FILE, Credential, TOKEN_KEY_FILE},
};
use quorumpi_node_agent::remove_tree;

use super::{
    board,
    folder::{Entry, Folder, write_private},
    image_cache,
    plan::{Board, INTERFACE, Plan, Role, USER_ADDRESS},
    qemu::Machines,
};
use crate::{
    allow_missing,
    pki::{self, Authority, Identity},
};

/// The certificate and key files of the cluster's CA, in [`Entry::Pki`].
pub const CA_FILES: (&str, &str) = (CA_FILE, "ca.key");
/// The certificate and key files of the administrator, in [`Entry::Pki`].
pub const ADMIN_FILES: (&str, &str) = ("admin.crt", "admin.key");

/// The name of a board's configuration file.
pub const CONFIG_FILE: &str = "board.toml";
const KEYS_FOLDER: &str = "pki";
const SUPERVISOR_FOLDER: &str = "supervisor";

/// Makes the folder ready for a supervisor to run `plan`.
pub fn provision(folder: &Folder, plan: Plan) -> Result<()> {
    folder.save_plan(plan)?;
    let keys = folder.path(Entry::Pki);
    let ca = kept_or_made(&keys, CA_FILES, Authority::generate)?;
    let authority =
        Authority::load(&ca).with_context(|| format!("cannot use {}", keys.display()))?;
    kept_or_made(&keys, ADMIN_FILES, || authority.administrator())?;
    let token_key = keys.join(TOKEN_KEY_FILE);
    if !token_key.exists() {
        write_private(&token_key, &pki::new_key()?)?;
    }
    fs::create_dir_all(folder.path(Entry::Pins))?;

    // The supervisor borrows the agents' client, which looks for an agent's files.
    let own = keys.join(SUPERVISOR_FOLDER);
    write_private(&own.join(CA_FILE), &ca.certificate)?;
    kept_or_made(&own, Credential::Node.files(), || authority.administrator())?;

    let machines = Machines::of(folder)?;
    for board in plan.boards() {
        let mut config = board_config(plan, &board)?;
        if let Some(machines) = &machines {
            config.firmware = machines.firmware(&board.name);
        }
        let etc = folder.board_config(&board.name);
        let mut file = BoardFile::from(config.clone());
        file.images = image_cache::board_settings();
        write_private(&etc.join(CONFIG_FILE), &toml::to_string(&file)?)?;
        fs::create_dir_all(folder.board_disk(&board.name))?;
        if folder.board_token(&board.name).exists() {
            continue;
        }

        let keys = etc.join(KEYS_FOLDER);
        let issue =
            |kind: Credential| kept_or_made(&keys, kind.files(), || authority.board(&config, kind));
        write_private(&keys.join(CA_FILE), &ca.certificate)?;
        issue(Credential::Node)?;
        if board.is_member() {
            issue(Credential::Member)?;
            write_private(&keys.join(CA_FILES.1), &ca.key)?;
            write_private(&keys.join(TOKEN_KEY_FILE), &read(&token_key)?)?;
        }
    }
    Ok(())
}

/// Gives a board of `plan` a blank card, which holds only its configuration and a join token.
pub fn flash(folder: &Folder, plan: Plan, board: &str, token: &str) -> Result<()> {
    // The token goes first. Were this cut short, a board without one would be given certificates.
    write_private(&folder.board_token(board), token)?;
    let keys = folder.board_config(board).join(KEYS_FOLDER);
    for erased in [keys, folder.board_disk(board)] {
        allow_missing(remove_tree(&erased))
            .with_context(|| format!("cannot erase {}", erased.display()))?;
    }
    provision(folder, plan)
}

/// A board's configuration, as the board sees it.
pub fn board_config(plan: Plan, board: &Board) -> Result<BoardConfig> {
    let lab = board::lab_folder()?;
    let button = Folder::button_name(&board.name);
    Ok(BoardConfig {
        name: board.name.clone(),
        address: board.address,
        interface: INTERFACE.into(),
        paths: Paths::default(),
        cluster: plan.cluster(),
        firmware: FirmwareConfig {
            pin_file: Some(lab.board_pins(&board.name)),
            button_socket: Some(lab.path(Entry::Pins).join(button)),
            ..FirmwareConfig::default()
        },
    })
}

/// What the supervisor needs to reach the API as a board's agent would.
pub fn supervisor_config(folder: &Folder) -> Result<BoardConfig> {
    let supervisor = Board {
        name: SUPERVISOR_FOLDER.into(),
        role: Role::Worker,
        address: USER_ADDRESS,
    };
    let mut config = board_config(folder.plan()?, &supervisor)?;
    config.paths.pki = folder.path(Entry::Pki).join(SUPERVISOR_FOLDER);
    Ok(config)
}

/// Reads a certificate and its key.
pub fn load(dir: &Path, (certificate, key): (&str, &str)) -> Result<Identity> {
    Ok(Identity {
        certificate: read(&dir.join(certificate))?,
        key: read(&dir.join(key))?,
    })
}

fn kept_or_made(
    dir: &Path,
    files: (&str, &str),
    make: impl FnOnce() -> Result<Identity, quorumpi_api::pki::IssueError>,
) -> Result<Identity> {
    let (certificate, key) = (dir.join(files.0), dir.join(files.1));
    if !certificate.exists() {
        let made = make()?;
        // The certificate comes second, so that its presence vouches for the pair.
        write_private(&key, &made.key)?;
        write_private(&certificate, &made.certificate)?;
    }
    load(dir, files)
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use quorumpi_api::pki::ClientCertificate;

    use super::*;

    #[test]
    fn boards_get_files_that_their_daemons_accept_and_keep_their_keys() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::new(dir.path()).unwrap();
        provision(&folder, Plan::default()).unwrap();
        for board in Plan::default().boards() {
            let etc = folder.board_config(&board.name);
            let mut config = BoardConfig::load(&etc.join(CONFIG_FILE)).unwrap();
            config.paths.pki = etc.join(KEYS_FOLDER);
            assert_eq!(config.is_member(), board.is_member());
            let pki = config.pki();
            pki.client(Credential::Node).unwrap();
            let member = pki.server(Credential::Member, ClientCertificate::Required);
            assert_eq!(member.is_ok(), board.is_member());
            assert_eq!(pki.token_key().is_ok(), board.is_member());
        }
        let key = folder.board_config("cp1").join("pki/member.key");
        assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let before = read(&key).unwrap();
        provision(&folder, Plan::default()).unwrap();
        assert_eq!(read(&key).unwrap(), before);
    }
}
