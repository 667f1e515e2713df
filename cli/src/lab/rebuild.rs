//! `lab up --from-backup`: a new lab whose cards are made from a backup.

use anyhow::{Context, Result};
use quorumpi_api::pki::TOKEN_KEY_FILE;
use quorumpi_control_plane::{Archive, Start, prepare_store, restore_store};

use super::{
    folder::{Entry, Folder, write_private},
    plan::{Board, MAX_WORKERS, Plan},
    provision::{CA_FILES, board_config},
};

/// A lab with as many boards of each role as the backup's cluster had.
pub fn plan(archive: &Archive, usual: Plan) -> Plan {
    let members = archive.members();
    let configured = &archive.cluster().members;
    let is_worker =
        |name: &&str| !members.contains(name) && configured.iter().all(|m| m.name != *name);
    let workers = archive.nodes().into_iter().filter(is_worker).count();
    Plan {
        control_planes: members.len().clamp(1, quorumpi_api::config::MAX_MEMBERS) as u8,
        workers: workers.min(MAX_WORKERS.into()) as u8,
        began_compact: archive.cluster().compact,
        ..usual
    }
}

/// Gives a new lab the backup's keys, and its first member the state. The others copy it.
pub fn provision(folder: &Folder, plan: Plan, archive: Archive) -> Result<()> {
    folder.save_plan(plan)?;
    let (keys, ca) = (folder.path(Entry::Pki), archive.ca());
    write_private(&keys.join(CA_FILES.1), &ca.key)?;
    write_private(&keys.join(CA_FILES.0), &ca.certificate)?;
    write_private(&keys.join(TOKEN_KEY_FILE), archive.token_key())?;

    let names = Vec::from_iter(plan.boards().into_iter().map(|board| board.name));
    let mut archive = Some(archive);
    for board in plan.boards().into_iter().filter(Board::is_member) {
        let mut config = board_config(plan, &board)?;
        config.paths.data = folder.board_disk(&board.name);
        let prepared = match archive.take() {
            Some(archive) => restore_store(&config, archive, Some(&names)),
            None => prepare_store(&config, Start::Join),
        };
        prepared.with_context(|| format!("cannot make {}'s card", board.name))?;
    }
    Ok(())
}
