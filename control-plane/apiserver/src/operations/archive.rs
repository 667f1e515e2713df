//! A cluster's backup: the store's, with the keys and settings that blank boards need beside it.
//!
//! A restore takes the objects back in time, but not the boards. So what says which boards there are
//! is taken from the present: the roll, the Nodes and their leases.

use std::{collections::BTreeMap, io, path::Path, sync::Arc};

use jiff::Timestamp;
use quorumpi_api::{
    board,
    config::{BoardConfig, ClusterConfig, PEER_PORT},
    lease::NODE_NAMESPACE,
    node::HARDWARE_ANNOTATION,
    pki::{Authority, CA_FILE, CA_KEY_FILE, Facts, Identity, TOKEN_KEY_FILE},
};
use quorumpi_store::{Backup, Entry, Peer};

use crate::{
    Server,
    auth::roll,
    error::{ApiError, Result},
    kinds::{CLUSTER_VERSIONS, CONFIGURATIONS, LEASES, NODES},
    object::{Object, peek},
};

const KEY_FILES: [&str; 3] = [CA_FILE, CA_KEY_FILE, TOKEN_KEY_FILE];
const SETTINGS: &str = "cluster.json";
/// What the keys that are no object's begin with.
const OWN_KEYS: &str = "/quorumpi/";

/// A backup that has passed its checks.
#[derive(Clone)]
pub struct Archive {
    backup: Backup,
    cluster: ClusterConfig,
}

impl Archive {
    /// The largest file.
    pub const MAX_BYTES: usize = Backup::MAX_BYTES;

    /// Checks a file, and that a cluster can be rebuilt from it.
    pub fn decode(file: &[u8]) -> io::Result<Self> {
        let backup = Backup::decode(file)?;
        let unfit = |why: String| io::Error::other(format!("the backup cannot be used: {why}"));
        let mut needed = KEY_FILES.into_iter().chain([SETTINGS]);
        if let Some(name) = needed.find(|name| !backup.attachments.contains_key(*name)) {
            return Err(unfit(format!("it lacks {name}")));
        }
        let cluster = serde_json::from_str(&backup.attachments[SETTINGS]);
        let cluster = cluster.map_err(|error| unfit(format!("{SETTINGS}: {error}")))?;
        for entry in backup
            .entries
            .iter()
            .filter(|e| !e.key.starts_with(OWN_KEYS))
        {
            Object::from_entry(entry)
                .map_err(|error| unfit(format!("{:?}: {error}", entry.key)))?;
        }
        let archive = Self { backup, cluster };
        Authority::load(&archive.ca()).map_err(|_| unfit("its CA cannot sign".into()))?;
        Ok(archive)
    }

    pub(crate) fn encode(&self) -> io::Result<Vec<u8>> {
        self.backup.encode()
    }

    /// Writes the file, whole or not at all, for its owner's eyes only.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        self.backup.save(path)
    }

    pub(crate) async fn take(server: &Server, is_local: bool) -> Result<Self> {
        let mut backup = match is_local {
            true => server.store.local_backup()?,
            false => server.store.backup().await?,
        };
        let unable = |why: &dyn std::fmt::Display| {
            let member = server.store.status().name;
            ApiError::unavailable(format!("{member} cannot make a backup: {why}"))
        };
        let cluster = server.cluster.clone();
        let cluster = cluster.ok_or_else(|| unable(&"it has no board's configuration"))?;
        for name in KEY_FILES {
            let text = server.settings.pki.text(name).map_err(|e| unable(&e))?;
            backup.attachments.insert(name.into(), text);
        }
        let settings = serde_json::to_string(&cluster)?;
        backup.attachments.insert(SETTINGS.into(), settings);
        Ok(Self { backup, cluster })
    }

    /// The revision that it holds.
    pub fn revision(&self) -> u64 {
        self.backup.revision
    }

    /// When it was taken, in cluster time.
    pub fn time(&self) -> Timestamp {
        Timestamp::try_from(self.backup.time).unwrap_or(Timestamp::MAX)
    }

    /// The settings that its boards shared.
    pub fn cluster(&self) -> &ClusterConfig {
        &self.cluster
    }

    /// The cluster's CA.
    pub fn ca(&self) -> Identity {
        Identity {
            certificate: self.backup.attachments[CA_FILE].clone(),
            key: self.backup.attachments[CA_KEY_FILE].clone(),
        }
    }

    /// The key that signs service account tokens.
    pub fn token_key(&self) -> &str {
        &self.backup.attachments[TOKEN_KEY_FILE]
    }

    /// The members' names.
    pub fn members(&self) -> Vec<&str> {
        self.backup.members.iter().map(|m| &*m.name).collect()
    }

    /// The Nodes' names.
    pub fn nodes(&self) -> Vec<&str> {
        let (prefix, entries) = (NODES.prefix(""), self.backup.entries.iter());
        entries
            .filter_map(|e| e.key.strip_prefix(&prefix))
            .collect()
    }

    /// How many objects it holds of each resource.
    pub fn counts(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        let objects = self
            .backup
            .entries
            .iter()
            .filter(|e| !e.key.starts_with(OWN_KEYS));
        for resource in objects.filter_map(|entry| entry.key.split('/').nth(2)) {
            *counts.entry(resource).or_default() += 1;
        }
        counts
    }

    /// What a running cluster should hold once this is restored to it.
    pub(crate) async fn fit_to(mut self, server: &Server) -> Result<Backup> {
        let key = |pem: &str| Facts::from_pem(pem).map(|facts| facts.key_hash);
        let own = server
            .settings
            .pki
            .text(CA_FILE)
            .map_err(ApiError::internal)?;
        if key(&own) != key(&self.ca().certificate) {
            return Err(ApiError::bad_request(
                "the backup is of another cluster, with another CA, so nothing was changed; rebuild \
                 that one with `quorumpi lab up --from-backup`, or on blank boards with rebuild.yml",
            ));
        }
        let state = server.store.read().await?;
        let old = std::mem::take(&mut self.backup.entries).into_iter();
        let mut entries: BTreeMap<_, _> = old.map(|entry| (entry.key.clone(), entry)).collect();
        let uid = |entry: &Entry| peek::<String>(&entry.value, "metadata.uid");
        let nodes = NODES.prefix("");
        // The boards run what they run, and an upgrade that the backup saw begin must not begin again.
        let (version, settings) = (CLUSTER_VERSIONS.prefix(""), CONFIGURATIONS.prefix(""));
        for prefix in [
            &nodes,
            &LEASES.prefix(NODE_NAMESPACE),
            &version,
            &settings,
            OWN_KEYS,
        ] {
            let then = entries.extract_if(.., |key, _| key.starts_with(prefix));
            let mut then: BTreeMap<_, _> = then.collect();
            for now in state.list(prefix).entries {
                // A Node that has been there all along gets its labels and taints back.
                let entry = match then.remove(&now.key) {
                    Some(then) if prefix == nodes && uid(&then)? == uid(&now)? => {
                        with_report_of(then, &now)?
                    }
                    _ => now,
                };
                entries.insert(entry.key.clone(), entry);
            }
        }
        self.backup.entries = entries.into_values().collect();
        Ok(self.backup)
    }

    /// Has `founder` start a new cluster from this, in its blank store folder `dir`.
    ///
    /// `boards` is given where all the new cluster's boards get their certificates directly, as in
    /// a lab. Otherwise only the founder does, and other boards join or have survived.
    pub fn plant(
        self,
        dir: &Path,
        founder: &BoardConfig,
        boards: Option<&[String]>,
    ) -> io::Result<()> {
        let peer = |name: &str, address: std::net::Ipv4Addr| Peer {
            name: name.into(),
            address: (address, PEER_PORT).into(),
        };
        let members = founder.cluster.members.iter();
        let others = members.filter(|member| boards.is_some() && member.name != founder.name);
        let others: Vec<_> = others.map(|m| peer(&m.name, m.address)).collect();
        let backup = self
            .for_new_boards(founder, boards)
            .map_err(io::Error::other)?;
        backup.plant(dir, &peer(&founder.name, founder.address), &others)
    }

    fn for_new_boards(
        mut self,
        founder: &BoardConfig,
        boards: Option<&[String]>,
    ) -> Result<Backup> {
        let certified = boards.unwrap_or(std::slice::from_ref(&founder.name));
        // A Node holds its share of the pod range for good.
        let same_range = self.cluster.pod_range == founder.cluster.pod_range;
        let stays =
            |name: &str| same_range && boards.is_none_or(|all| all.iter().any(|b| b == name));
        let (nodes, leases) = (NODES.prefix(""), LEASES.prefix(NODE_NAMESPACE));
        for mut entry in std::mem::take(&mut self.backup.entries) {
            let node = entry.key.strip_prefix(&nodes);
            if node
                .or(entry.key.strip_prefix(&leases))
                .is_some_and(|name| !stays(name))
                // New boards have none of the releases that it names.
                || entry.key.starts_with(&CLUSTER_VERSIONS.prefix(""))
            {
                continue;
            } else if node.is_some() {
                // Another board may take the name, at the same address.
                let mut object = Object::from_entry(&entry)?;
                if let Some(annotations) = &mut object.metadata.annotations {
                    annotations.remove(HARDWARE_ANNOTATION);
                    annotations.remove(board::ANNOTATION);
                }
                Arc::make_mut(&mut entry).value = object.to_stored()?;
            } else if entry.key == roll::KEY {
                Arc::make_mut(&mut entry).value = roll::without(&entry.value, certified)?.into();
            }
            self.backup.entries.push(entry);
        }
        Ok(self.backup)
    }
}

/// A Node as it was, but with what its board says of itself now.
fn with_report_of(mut then: Arc<Entry>, now: &Entry) -> Result<Arc<Entry>> {
    let mut node = Object::from_entry(&then)?;
    let mut present = Object::from_entry(now)?
        .metadata
        .annotations
        .unwrap_or_default();
    let annotations = node.metadata.annotations.get_or_insert_default();
    annotations.remove(board::ANNOTATION);
    annotations.extend(present.remove_entry(board::ANNOTATION));
    Arc::make_mut(&mut then).value = node.to_stored()?;
    Ok(then)
}
