//! `leases/claim`: takes, renews or revives a Lease, whichever applies.
//!
//! Nearly every claim is a renewal, which touches only the Raft leader's memory. Only when that
//! fails is the Lease read, and written if it is free. The write is conditional on what was read,
//! so of two claimants only one wins.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference},
};
use quorumpi_api::{
    lease::{Claim, NODE_NAMESPACE, Verdict},
    timing::NODE_STARTUP_GRACE,
};
use quorumpi_store::{Change, Entry, LeaseState, Revision, Terms, Write};

use crate::{
    call::{Call, Commit},
    error::{ApiError, Result},
    kinds::{NODES, namespace},
    limits::{MAX_PERIOD_SECONDS, MAX_WRITE_ATTEMPTS},
    object::{Object, peek, typed},
    output::{self, Response},
    validation::Problems,
    verbs::write::{prepare_creation, prepare_update},
};

const MAX_NAME_BYTES: usize = 253;

pub async fn claim(call: &Call) -> Result<Response> {
    let claim: Claim = serde_json::from_value(call.document()?.value)
        .map_err(|error| ApiError::bad_request(format!("the body is not a claim: {error}")))?;
    let terms = terms(call, &claim)?;
    let (store, key) = (&call.server.store, call.route.key());
    // A holder that asks for other terms needs a new grant.
    let held = store
        .local()
        .get(&key)
        .and_then(|entry| entry.lease.clone());
    let mut epoch = match held {
        Some(held) if held.terms.holder == terms.holder && held.terms != terms => None,
        _ => store.renew(&key, &terms.holder).await?,
    };
    if epoch.is_none() {
        epoch = take(call, &terms).await?;
    }
    if epoch.is_some() {
        adopt(call).await?;
    }
    if let Some(epoch) = epoch.filter(|_| claim.restarting) {
        excuse(call, epoch).await?;
    }
    output::ok(&Verdict {
        epoch,
        now: call.server.now(),
    })
}

fn terms(call: &Call, claim: &Claim) -> Result<Terms> {
    if call.dry_run {
        return Err(ApiError::bad_request("a claim cannot be a dry run"));
    }
    let is_nodes = call.route.namespace == NODE_NAMESPACE;
    let mut problems = Problems::default();
    if claim.holder_identity.is_empty() {
        problems.required("holderIdentity", "");
    }
    let board = claim.ends_with_board.as_deref().unwrap_or_default();
    problems.at_most_bytes(
        "holderIdentity",
        claim.holder_identity.len(),
        MAX_NAME_BYTES,
    );
    problems.at_most_bytes("endsWithBoard", board.len(), MAX_NAME_BYTES);
    problems.between(
        "leaseDurationSeconds",
        Some(claim.lease_duration_seconds),
        1,
        MAX_PERIOD_SECONDS,
    );
    if claim.restarting && !is_nodes {
        problems.forbidden("restarting", "only a node's lease has a grace period");
    }
    problems.into_result("", "Claim", &call.route.name)?;
    Ok(Terms {
        holder: claim.holder_identity.clone(),
        period: Duration::from_secs(claim.lease_duration_seconds.into()),
        grace: is_nodes.then_some(NODE_STARTUP_GRACE),
        ends_with: claim.ends_with_board.clone(),
    })
}

/// Grants the lease if it is free, and returns its new epoch.
async fn take(call: &Call, terms: &Terms) -> Result<Option<Revision>> {
    let (state, key) = (call.server.store.read().await?, call.route.key());
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let (entry, mut guards) = (state.get(&key), Vec::new());
        let object = match &entry {
            Some(entry) if !is_free(entry, &terms.holder, call.server.now())? => return Ok(None),
            Some(entry) => {
                let old = Object::from_entry(entry)?;
                prepare_update(call, granted(call, old.to_typed()?, terms)?, &old)?
            }
            None => {
                guards = namespace::guard_creation(call, &call.route.name)?;
                prepare_creation(call, granted(call, Lease::default(), terms)?)?
            }
        };
        let change = Change::Claim(object.to_stored()?, terms.clone());
        let write = Write::new(&key, change, entry.map(|entry| entry.revision));
        if let Commit::Done(epoch) = call.commit(Write { guards, ..write }).await? {
            return Ok(Some(epoch));
        }
    }
    Err(call.too_contended())
}

fn is_free(entry: &Entry, claimant: &str, now: Timestamp) -> Result<bool> {
    if let Some(lease) = &entry.lease {
        return Ok(lease.has_expired() || lease.terms.holder == claimant);
    }
    // An ordinary client keeps this Lease by rewriting it, so its own fields say when it ends.
    let spec = typed::<Lease>(entry)?.spec.unwrap_or_default();
    let period = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(0).into());
    let lapsed = spec
        .renew_time
        .is_none_or(|renewed| now.duration_since(renewed.0) > period);
    Ok(lapsed
        || spec
            .holder_identity
            .is_none_or(|holder| holder.is_empty() || holder == claimant))
}

/// The Lease as it reads once granted on these terms.
fn granted(call: &Call, mut lease: Lease, terms: &Terms) -> Result<Object> {
    let (name, now) = (&call.route.name, Some(MicroTime(call.server.now())));
    lease.metadata.name = Some(name.clone());
    lease.metadata.namespace = Some(call.route.namespace.clone());
    let spec = lease.spec.get_or_insert_default();
    let previous = spec.holder_identity.replace(terms.holder.clone());
    if previous.as_ref() != Some(&terms.holder) {
        spec.acquire_time.clone_from(&now);
        let before = spec.lease_transitions.unwrap_or(0);
        spec.lease_transitions = Some(before.saturating_add(previous.is_some().into()));
    }
    spec.renew_time = now;
    spec.lease_duration_seconds = i32::try_from(terms.period.as_secs()).ok();
    if let Some((_, owner)) = owning_node(call)? {
        lease.metadata.owner_references = Some(vec![owner]);
    }
    Object::from_typed(&lease)
}

/// The Node whose Lease this is, if there is one, and a reference to it.
fn owning_node(call: &Call) -> Result<Option<(Arc<Entry>, OwnerReference)>> {
    let name = &call.route.name;
    let node = call.server.store.local().get(&NODES.key("", name));
    let Some(node) = node.filter(|_| call.route.namespace == NODE_NAMESPACE) else {
        return Ok(None);
    };
    let owner = OwnerReference {
        api_version: NODES.api_version.into(),
        kind: NODES.kind.into(),
        name: name.clone(),
        uid: peek(&node.value, "metadata.uid")?.unwrap_or_default(),
        ..OwnerReference::default()
    };
    Ok(Some((node, owner)))
}

/// An agent claims its Lease before it registers its Node, so the owner is added by a later claim.
async fn adopt(call: &Call) -> Result<()> {
    let entry = call.server.store.local().get(&call.route.key());
    let (Some(entry), Some((node, owner))) = (entry, owning_node(call)?) else {
        return Ok(());
    };
    let owners = Some(vec![owner]);
    if peek(&entry.value, "metadata.ownerReferences")? != owners {
        let mut lease = Object::from_entry(&entry)?;
        lease.metadata.owner_references = owners;
        let change = Change::Put(lease.to_stored()?);
        let mut write = Write::new(&entry.key, change, Some(entry.revision));
        write.guards.push((node.key.clone(), Some(node.revision)));
        // If this is overtaken, the next renewal tries again.
        call.commit(write).await?;
    }
    Ok(())
}

/// Gives the holder at `epoch` its grace period to come back in.
async fn excuse(call: &Call, epoch: Revision) -> Result<()> {
    call.server.store.read().await?;
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let entry = call.entry()?;
        match entry
            .lease
            .as_ref()
            .filter(|lease| lease.epoch == epoch)
            .map(|lease| lease.state)
        {
            Some(LeaseState::Held) => {}
            Some(LeaseState::Excused) => return Ok(()),
            _ => {
                return Err(
                    call.conflict("the lease ended before it could be excused; claim it again")
                );
            }
        }
        let write = Write::new(&entry.key, Change::Excuse, Some(entry.revision));
        if let Commit::Done(_) = call.commit(write).await? {
            return Ok(());
        }
    }
    Err(call.too_contended())
}
