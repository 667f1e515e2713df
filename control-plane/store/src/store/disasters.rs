//! What callers use against disasters: backups, restores, and going on from one survivor.

use std::sync::Arc;

use tokio::time::{Duration, sleep};

use super::Store;
use crate::{
    Backup, Entry, Error, MAX_WRITE_BYTES, Peer, Revision,
    config::APPEND_BYTES,
    host::blocking,
    peer::{CallError, Request, Response},
    state::Command,
};

/// The time between tries of a disk that has failed.
const DISK_RETRY: Duration = Duration::from_secs(3);
/// The room that a member needs, beyond that for a second snapshot.
const HEADROOM_BYTES: usize = 16 << 20;

impl Store {
    /// A copy that includes every write acknowledged before this call.
    pub async fn backup(&self) -> Result<Backup, Error> {
        self.read().await?;
        self.local_backup()
    }

    /// A copy of this member's own state, which may be stale. It needs no quorum.
    pub fn local_backup(&self) -> Result<Backup, Error> {
        let Some(seat) = self.member.seat() else {
            let name = &self.member.config.name;
            return Err(Error::NotAMember(format!("{name} holds no state")));
        };
        let listing = self.local().list("");
        let members = self.status().members.into_iter();
        let peer = |member: crate::MemberStatus| Peer {
            name: member.name,
            address: member.address,
        };
        Ok(Backup {
            lineage: seat.lineage(),
            time: self.now(),
            revision: listing.revision,
            members: members.map(peer).collect(),
            attachments: Default::default(),
            entries: listing.entries,
        })
    }

    /// Replaces every entry with the backup's, on all members at one point in the log, and gives
    /// the new revision. The members stay as they are.
    ///
    /// The revision jumps forward, so every watch ends with [`Error::Compacted`], and no revision or
    /// lease epoch from before is good for a write.
    pub async fn restore(&self, backup: Backup) -> Result<Revision, Error> {
        let size = |entry: &Arc<Entry>| entry.size();
        if let Some(size) = backup
            .entries
            .iter()
            .map(size)
            .find(|s| *s > MAX_WRITE_BYTES)
        {
            let limit = MAX_WRITE_BYTES;
            return Err(Error::TooLarge { size, limit });
        }
        let (id, count) = (fastrand::u64(1..), backup.entries.len());
        // One entry of the log that held it all would keep heartbeats waiting.
        let mut rest = backup.entries.into_iter().peekable();
        loop {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            while let Some(entry) = rest.next_if(|_| bytes < APPEND_BYTES) {
                bytes += entry.size();
                entries.push(entry);
            }
            // What is only staged changes nothing, so its fate does not matter.
            match self.submit(Command::Stage { id, entries }).await {
                Err(Error::UnknownFate(cause)) => return Err(*cause),
                staged => staged?,
            };
            if rest.peek().is_none() {
                break;
            }
        }
        let revision = backup.revision;
        self.submit(Command::Restore {
            id,
            count,
            revision,
        })
        .await
    }

    /// Has the named member, which must be in touch and without a quorum, give up on the others.
    /// It stops, and when next opened it is the only member of a new cluster, which holds all that
    /// its log held. Former members that reach it are told that their cluster is over.
    pub async fn recover(&self, name: &str) -> Result<(), Error> {
        let own = &self.member.config.name;
        let declined = |why: String| Err(Error::Declined(why));
        let listed = self.member.contacts().roster.find(name).map(|(id, _)| id);
        let response = match listed {
            _ if name == own => Ok(crate::recovery::run(&self.member).await),
            Some(id) => self.member.call(id, Request::Recover).await,
            None => return declined(format!("{name} is not a member")),
        };
        match response {
            Ok(Response::Done) => Ok(()),
            Ok(Response::Declined(why)) => declined(why),
            // It hangs up on everyone as soon as it has stopped.
            Err(CallError::NoAnswer) => Err(Error::UnknownFate(Box::new(Error::Stopped(format!(
                "{name} was asked to recover, and has not answered"
            ))))),
            _ => declined(format!(
                "{name} does not answer {own}; recover a member that has survived"
            )),
        }
    }

    /// Fails unless the disk takes writes, and could take so many bytes and leave the store room.
    pub async fn check_room(&self, bytes: usize) -> std::io::Result<()> {
        let needed = self.local().bytes() + HEADROOM_BYTES + bytes;
        let disk = self.member.disk.clone();
        blocking(move || disk.check_room(needed as u64)).await
    }

    /// Waits until this member has stopped, and a new process would bring it back: it has been
    /// [recovered](Self::recover), or its disk had failed and takes writes again. Says which.
    pub async fn until_mended(&self) -> &'static str {
        let member = &self.member;
        member.stopped.cancelled().await;
        let disk_is_back = async {
            loop {
                sleep(DISK_RETRY).await;
                if member.gauge.fault().is_some() && self.check_room(0).await.is_ok() {
                    break;
                }
            }
        };
        tokio::select! {
            () = member.seeded.cancelled() => "it goes on as the only member",
            () = disk_is_back => "its disk takes writes again",
        }
    }
}
