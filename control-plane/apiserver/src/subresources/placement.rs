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
    call::Call,
    error::{ApiError, Result},
    object::Object,
    output::{self, Response},
    relay,
};

pub async fn explain(call: &Call) -> Result<Response> {
    let (server, namespace, name) = (&call.server, &call.route.namespace, &call.route.name);
    let pod = Object::from_entry(&*call.entry()?)?;
    let status = server.store.status();
    let mut records = Vec::from_iter(server.placements.get(pod.uid()));
    for own in &mut records {
        own.board.clone_from(&status.name);
    }
    if call.query.flag("local") != Some(true) {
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
    match records
        .iter()
        .max_by_key(|record| (record.revision, record.time))
    {
        Some(latest) => output::ok(latest),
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
