//! `pods/placement`: why the scheduler chose a pod's node, or found none.
//!
//! Only the board that decided knows, so this server asks the other members too.

use futures::future::join_all;
use http::StatusCode;
use quorumpi_api::{
    config::API_PORT,
    placement::{REMEMBERED, Record, SUBRESOURCE},
};

use crate::{
    Server,
    call::Call,
    error::{ApiError, Result},
    object::Object,
    output::{self, Response},
    relay,
};

/// The last decision about a pod that this member remembers, or unless `is_local`, that any does.
pub async fn latest(
    server: &Server,
    namespace: &str,
    name: &str,
    uid: &str,
    is_local: bool,
) -> Option<Record> {
    let status = server.store.status();
    let mut records = Vec::from_iter(server.placements.get(uid));
    for own in &mut records {
        own.board.clone_from(&status.name);
    }
    if !is_local {
        // The names of a pod that exists are DNS names, so they are safe in a path.
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/{SUBRESOURCE}?local=true");
        let others = status
            .members
            .iter()
            .filter(|m| m.reachable && m.name != status.name);
        let answers =
            others.map(|m| relay::read::<Record>(server, (m.address.ip(), API_PORT).into(), &path));
        records.extend(join_all(answers).await.into_iter().flatten());
    }
    records
        .into_iter()
        .max_by_key(|record| (record.revision, record.time))
}

pub async fn explain(call: &Call) -> Result<Response> {
    let (namespace, name) = (&call.route.namespace, &call.route.name);
    let pod = Object::from_entry(&*call.entry()?)?;
    let is_local = call.query.flag("local") == Some(true);
    match latest(&call.server, namespace, name, pod.uid(), is_local).await {
        Some(latest) => output::ok(&latest),
        None => Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "NotFound",
            format!(
                "no member remembers a decision about pod {name:?}: it has not been through this \
                 scheduler, or the board that decided is off, has restarted, or has placed \
                 {REMEMBERED} pods since"
            ),
        )),
    }
}
