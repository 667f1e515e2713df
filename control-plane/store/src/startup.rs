//! Reading a member's files as it starts, and what is done when they are damaged.
//!
//! A member that has lost any part of its log may have lost a vote, or an entry on which a majority
//! rests. So nothing is patched. All its files are set aside, and it starts blank: it runs no Raft
//! until the others have taken it in under a new id, as a learner, like a board with a new card.

use std::{io, sync::Arc};

use crate::{
    Config, Start,
    disk::{Disk, Gauge, Item, damaged, foreign, is_damage},
    host::blocking,
    identity::Identity,
    raft::{Machine, log::Log},
    replica::Replica,
    seed,
};

/// What a member's files hold.
pub(crate) struct Files {
    pub identity: Identity,
    pub log: Log,
    pub machine: Machine,
}

impl Files {
    /// Stands in for files that cannot be opened, so that the member can say why.
    pub fn none(config: &Config, disk: &Arc<dyn Disk>, gauge: &Arc<Gauge>) -> Self {
        let replica = Arc::new(Replica::new(config.history_events));
        Self {
            identity: Identity::blank(&config.name, Some(Start::Join)),
            log: Log::closed(),
            machine: Machine::new(disk.clone(), gauge.clone(), replica),
        }
    }
}

pub(crate) async fn open(
    config: &Config,
    disk: &Arc<dyn Disk>,
    gauge: &Arc<Gauge>,
) -> io::Result<Files> {
    let (planted, name) = (disk.clone(), config.name.clone());
    let is_seeded = blocking(move || seed::sprout(&*planted, &name)).await?;
    let files = match read(config, disk, gauge, is_seeded).await {
        Err(damage) if is_damage(&damage) => {
            let (disk_now, config_now) = (disk.clone(), config.clone());
            blocking(move || start_afresh(&config_now, &*disk_now, damage)).await?;
            read(config, disk, gauge, false).await?
        }
        files => files?,
    };
    // The log reaches the disk first, whether it is new or has a new format.
    let (disk, mut identity) = (disk.clone(), files.identity);
    let finished = async {
        files.log.sync().await?;
        blocking(move || {
            identity.migrate(&*disk)?;
            if is_seeded {
                disk.remove(Item::Seed)?;
            }
            Ok(identity)
        })
        .await
    };
    match finished.await {
        Ok(identity) => Ok(Files { identity, ..files }),
        Err(error) => {
            files.log.close().await;
            Err(error)
        }
    }
}

async fn read(
    config: &Config,
    disk: &Arc<dyn Disk>,
    gauge: &Arc<Gauge>,
    is_seeded: bool,
) -> io::Result<Files> {
    let Files { machine, .. } = Files::none(config, disk, gauge);
    let (name, disk, gauge) = (config.name.clone(), disk.clone(), gauge.clone());
    blocking(move || {
        let identity = Identity::open(&*disk, &name)?;
        let owner = identity.seat.as_ref().map(|seat| (seat.cluster, seat.id));
        let snapshot = machine.load()?;
        let theirs = snapshot.as_ref().and_then(|snapshot| snapshot.cluster);
        if theirs.zip(owner).is_some_and(|(a, (b, _))| a != b) {
            return Err(foreign("the snapshot"));
        }
        let reach = snapshot.as_ref().and_then(|it| it.meta.last_log_id);
        let log = Log::open(&*disk, owner, gauge, |log| match log {
            None if owner.is_some() && !is_seeded => Err(damaged(
                "the log is gone, and with it this member's votes; put it back",
            )),
            _ if owner.is_none() && (reach.is_some() || log.is_some_and(|it| !it.is_empty())) => {
                Err(damaged(
                    "member.json says that it is blank, but it holds a log",
                ))
            }
            Some(log) if !log.follows(reach) => Err(damaged(
                "the snapshot is gone or out of date, and the log begins after it",
            )),
            _ => Ok(()),
        })?;
        if let Some(snapshot) = snapshot {
            machine.adopt(snapshot);
        }
        Ok(Files {
            identity,
            log,
            machine,
        })
    })
    .await
}

/// Sets damaged files aside, unless there is nobody to copy from.
fn start_afresh(config: &Config, disk: &dyn Disk, damage: io::Error) -> io::Result<()> {
    let seat = Identity::read(disk).ok().flatten().and_then(|it| it.seat);
    let came_to_others = seat.is_some_and(|seat| seat.roster.nodes.len() > 1);
    if config.members.len() == 1 && !came_to_others {
        return Err(damaged(format!(
            "{damage}. No other member is listed to copy from, so the files stay where they are. List one in \
             the configuration, or rebuild from a backup"
        )));
    }
    let label = format!("damaged-{:08x}", fastrand::u32(..));
    tracing::error!(
        "{damage}. The files are kept in {}, and this member will copy from the others",
        config.dir.join("set-aside").join(&label).display()
    );
    // Without its log the folder stays damaged, should the power fail before it is blank.
    for item in [Item::Identity, Item::Log, Item::Snapshot] {
        disk.set_aside(item, &label)?;
    }
    Identity::blank(&config.name, Some(Start::Join)).save(disk)
}
