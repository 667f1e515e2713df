//! What the dashboard and `quorumpi trace` are shown.
//!
//! | route | gives | to | without a quorum |
//! |---|---|---|---|
//! | `sight` | the boards and Raft | any user | answered |
//! | `objects` | pods, Deployments, operators and alerts | whom RBAC allows | answered |
//! | `marks` | this board's own steps | the same | answered |
//! | `trace/…` | an object's steps, from every board | the same, and whoever may read the objects | 503 |

mod objects;
mod sight;
mod trace;
pub mod witness;

use http::{Method, request::Parts};
use quorumpi_api::{
    platform::CONFIGURATION_NAME,
    sight::{OBJECTS_PATH, PATH as SIGHT_PATH},
    trace::{MARKS_PATH, PREFIX, marks},
};

use crate::{
    ApiServer, Server,
    auth::{self, User, rbac::Action, token},
    error::{ApiError, Result},
    kinds::CONFIGURATIONS,
    object::peek,
    output::{self, Response},
    route::Query,
};

pub fn has_route(path: &str) -> bool {
    [SIGHT_PATH, OBJECTS_PATH, MARKS_PATH].contains(&path) || path.starts_with(PREFIX)
}

pub async fn answer(server: &Server, user: &User, head: &Parts) -> Result<Response> {
    let path = head.uri.path();
    if head.method != Method::GET {
        return Err(ApiError::wrong_method());
    } else if path == SIGHT_PATH {
        return output::ok(&sight::build(server).await?);
    } else if let Some(target) = path.strip_prefix(PREFIX) {
        return output::ok(&trace::build(server, user, target).await?);
    }
    may_see_all(server, user)?;
    match path {
        OBJECTS_PATH => output::ok(&objects::build(server)?),
        _ => output::ok(&marks(
            Query::new(head.uri.query()).text("uids").unwrap_or(""),
        )),
    }
}

/// Goes by this member's own state, since an election is just when people want to look.
fn may_see_all(server: &Server, user: &User) -> Result<()> {
    let action = Action {
        verb: "get",
        path: Some(OBJECTS_PATH),
        ..Action::default()
    };
    may(server, user, &action)
}

fn may(server: &Server, user: &User, action: &Action<'_>) -> Result<()> {
    let allowed = server.policy.current(&server.store)?.allows(user, action);
    let refusal = || ApiError::denied(format!("forbidden: {}", action.refusal(user)));
    allowed.then_some(()).ok_or_else(refusal)
}

impl ApiServer {
    /// Whether the bearer of a service account's token may see all of the dashboard.
    pub fn admits_to_dashboard(&self, bearer: &str) -> bool {
        let check = || {
            let (user, _) = token::identify(&self.0, bearer, &[token::ISSUER.into()])?;
            auth::check_standing(&self.0, &user)?;
            may_see_all(&self.0, &user)
        };
        check().is_ok()
    }

    /// Whether the configuration, as this member last knew it, opens the dashboard to the room.
    pub fn dashboard_is_open(&self) -> bool {
        let key = CONFIGURATIONS.key("", CONFIGURATION_NAME);
        let entry = self.0.store.local().get(&key);
        entry.is_some_and(|it| matches!(peek(&it.value, "spec.openDashboard"), Ok(Some(true))))
    }
}
