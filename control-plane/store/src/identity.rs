//! The file that says whose store a folder holds, in which cluster, and in which format.

use std::{io, path::Path};

use serde::{Deserialize, Serialize};

use crate::{
    disk::{Disk, FORMAT_VERSION, Folder, Item, check_format, damaged},
    raft::MemberId,
    roster::{Mark, Node, Roster},
};

const FILE: &str = "member.json";
/// From format 3 the file begins so, and goes on with the CRC-32 of all that follows that.
const OPENING: &str = "{\n  \"checksum\": \"";
/// Format 1 had no cluster ids. Its members migrate one by one, and must all arrive at the same.
const FORMAT_1_CLUSTER: ClusterId = 0;

/// A random number, chosen at the founding, that tells one history from every other.
pub(crate) type ClusterId = u64;

/// How a blank member comes by a cluster. One that was not [prepared](prepare) joins the cluster
/// that it finds among the configured members, and founds one with them if there is none.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    /// It founds a cluster of this one member, whatever the configuration lists.
    Alone,
    /// It never founds a cluster, and waits to be taken into one.
    Join,
}

/// A member's place in a cluster. A folder is given one, once.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct Seat {
    pub cluster: ClusterId,
    pub id: MemberId,
    /// The membership at that time. It serves until the member's own log has caught up with it.
    pub roster: Roster,
    /// The clusters whose state this one has taken over, oldest first: see `seed`.
    #[serde(default)]
    pub former: Vec<ClusterId>,
}

impl Seat {
    /// The former clusters' ids, and then this one's.
    pub fn lineage(&self) -> Vec<ClusterId> {
        [&self.former[..], &[self.cluster]].concat()
    }
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct Identity {
    pub format: u32,
    pub name: String,
    pub mark: Mark,
    pub start: Option<Start>,
    /// The founder that this one has promised to follow: see `founding`.
    pub backs: Option<(String, Mark)>,
    /// Without this the folder is blank: it has never voted, nor held an entry.
    pub seat: Option<Seat>,
    /// The member that has said that another cluster has taken this one's place.
    #[serde(default)]
    pub fenced_by: Option<String>,
}

#[derive(Deserialize)]
struct Format1 {
    name: String,
    /// A member's place in this list is its Raft id.
    members: Vec<String>,
}

/// Says how the member `name` is to start from the blank folder `dir`, which is made if need be.
/// A folder that already holds a store is left untouched. The member must not be running.
pub fn prepare(dir: &Path, name: &str, start: Start) -> io::Result<()> {
    let disk = Folder(dir.into());
    let settled = match Identity::read(&disk)? {
        Some(found) => found.seat.is_some() || (found.name == name && found.start == Some(start)),
        None => holds_data(&disk)?,
    };
    if settled || disk.has(Item::Seed)? {
        return Ok(());
    }
    Identity::blank(name, Some(start)).save(&disk)
}

fn holds_data(disk: &dyn Disk) -> io::Result<bool> {
    Ok(disk.has(Item::Log)? || disk.has(Item::Snapshot)?)
}

impl Identity {
    pub fn blank(name: &str, start: Option<Start>) -> Self {
        Self {
            format: FORMAT_VERSION,
            name: name.into(),
            mark: fastrand::u64(..),
            start,
            backs: None,
            seat: None,
            fenced_by: None,
        }
    }

    /// Reads the folder's identity, or gives an empty folder one. Another member's folder is left
    /// untouched, since a member that took over its votes could let two leaders be elected.
    pub fn open(disk: &dyn Disk, name: &str) -> io::Result<Self> {
        match Self::read(disk)? {
            Some(found) => found.check_name(name).map(|()| found),
            None if holds_data(disk)? => Err(damaged(format!(
                "{FILE} is gone, and with it this member's id"
            ))),
            None => {
                let blank = Self::blank(name, None);
                blank.save(disk).map(|()| blank)
            }
        }
    }

    pub fn check_name(&self, name: &str) -> io::Result<()> {
        if self.name == name {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "it belongs to {}, but the configuration says {name}; \
             put the configuration back as it was",
            self.name
        )))
    }

    pub fn read(disk: &dyn Disk) -> io::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
            checksum: Option<String>,
        }
        let Some(text) = disk.read(Item::Identity)? else {
            return Ok(None);
        };
        let unreadable = |error| damaged(format!("{FILE} is damaged: {error}"));
        let Versioned { format, checksum } = serde_json::from_slice(&text).map_err(unreadable)?;
        check_format(FILE, format, FORMAT_VERSION)?;
        let rest = text.get(OPENING.len() + 8..).unwrap_or_default();
        if (format >= 3 || checksum.is_some()) && checksum != Some(checksum_of(rest)) {
            return Err(damaged(format!("{FILE} is damaged: its checksum is wrong")));
        }
        Ok(Some(match format {
            1 => Self::from_format_1(serde_json::from_slice(&text).map_err(unreadable)?)?,
            _ => serde_json::from_slice(&text).map_err(unreadable)?,
        }))
    }

    fn from_format_1(Format1 { name, members }: Format1) -> io::Result<Self> {
        let roster = Roster::of_founders(members.into_iter().map(Node::from));
        let Some((id, _)) = roster.find(&name) else {
            return Err(damaged(format!(
                "{FILE} is damaged: it does not list {name}"
            )));
        };
        Ok(Self {
            format: 1,
            seat: Some(Seat {
                cluster: FORMAT_1_CLUSTER,
                id,
                roster,
                former: Vec::new(),
            }),
            ..Self::blank(&name, None)
        })
    }

    /// Rewrites a file of an earlier format in this one.
    pub fn migrate(&mut self, disk: &dyn Disk) -> io::Result<()> {
        if std::mem::replace(&mut self.format, FORMAT_VERSION) == FORMAT_VERSION {
            return Ok(());
        }
        self.save(disk)
    }

    pub fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        let rest = serde_json::to_string_pretty(self)?.replacen('{', "\",", 1);
        let text = format!("{OPENING}{}{rest}", checksum_of(rest.as_bytes()));
        disk.replace(Item::Identity, text.as_bytes())
    }
}

fn checksum_of(bytes: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(bytes))
}
