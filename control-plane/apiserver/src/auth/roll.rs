//! The roll of boards that have joined, which is how a node certificate is revoked.
//!
//! For each name it holds the key that was last certified, and the UID of the Node that the board
//! joined as. A certificate in that name counts only with that key, and only while that Node exists.
//! So joining again ends every earlier certificate, and `kubectl delete node` ends the last. A name
//! is not struck off, or its earlier certificates would count again.
//!
//! A name that is not on the roll belongs to a board that was given its certificates directly, and
//! any certificate of the CA's will do for it.

use std::{collections::BTreeMap, net::Ipv4Addr};

use quorumpi_api::pki::NODE_USER_PREFIX;
use quorumpi_store::{Change, Revision, View, Write};
use serde::{Deserialize, Serialize};

use super::User;
use crate::{
    error::{ApiError, Result},
    kinds::NODES,
    object::peek,
};

/// The roll's key in the store. No route leads to it, so no role can let anyone edit it.
pub const KEY: &str = "/quorumpi/roll";

/// One board's latest joining.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Enrolment {
    pub key_hash: String,
    pub node_uid: String,
    pub address: Ipv4Addr,
}

/// The roll, at the revision at which it was read.
pub struct Roll {
    boards: BTreeMap<String, Enrolment>,
    revision: Option<Revision>,
}

impl Roll {
    pub fn read(state: &View) -> Result<Self> {
        let entry = state.get(KEY);
        let boards = entry.as_ref().map(|e| serde_json::from_slice(&e.value));
        Ok(Self {
            boards: boards.transpose()?.unwrap_or_default(),
            revision: entry.map(|entry| entry.revision),
        })
    }

    pub fn get(&self, name: &str) -> Option<&Enrolment> {
        self.boards.get(name)
    }

    /// How many names it holds.
    pub fn names(&self) -> usize {
        self.boards.len()
    }

    /// The write that enrols a board, unless another has been enrolled since the roll was read.
    pub fn with(mut self, name: &str, enrolment: Enrolment) -> Result<Write> {
        self.boards.insert(name.into(), enrolment);
        let value = serde_json::to_vec(&self.boards)?;
        Ok(Write::new(KEY, Change::Put(value.into()), self.revision))
    }
}

/// A stored roll, without boards that are about to be given their certificates directly.
pub fn without(roll: &[u8], names: &[String]) -> Result<Vec<u8>> {
    let mut boards: BTreeMap<String, Enrolment> = serde_json::from_slice(roll)?;
    boards.retain(|name, _| !names.contains(name));
    Ok(serde_json::to_vec(&boards)?)
}

/// Refuses a node certificate that `state` shows to be revoked.
pub fn check(state: &View, user: &User) -> Result<()> {
    let (Some(name), Some(key_hash)) = (user.name.strip_prefix(NODE_USER_PREFIX), &user.key_hash)
    else {
        return Ok(());
    };
    let roll = Roll::read(state)?;
    let Some(enrolment) = roll.get(name) else {
        return Ok(());
    };
    let node = state.get(&NODES.key("", name));
    let uid = node.map(|node| peek::<String>(&node.value, "metadata.uid"));
    let why = if enrolment.key_hash != *key_hash {
        format!("a board has since joined as {name} with another")
    } else if uid.transpose()?.flatten().as_ref() != Some(&enrolment.node_uid) {
        format!("the Node {name} was deleted")
    } else {
        return Ok(());
    };
    Err(ApiError::unauthorized(format!(
        "this board's certificate is revoked, because {why}; to bring the board back, run \
         `quorumpi join` on it with a new token"
    )))
}
