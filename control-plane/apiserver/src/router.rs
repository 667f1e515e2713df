//! The front door: who asks, what for, and may they?
//!
//! | routes | open to | without a quorum |
//! |---|---|---|
//! | health, `/version` | anyone | answered |
//! | joining | the bearer of a join token | 503 |
//! | discovery, OpenAPI, the member's view | any authenticated user | answered |
//! | members, backups | whom RBAC allows | some are answered: see `operations` |
//! | Prometheus metrics | whom RBAC allows | answered |
//! | what the dashboard and traces show | see `showing` | answered, but for traces |
//! | imported images | whom RBAC allows; agents may read | 503 |
//! | resources | whom RBAC allows | 503 |
//!
//! Discovery goes on without a quorum because kubectl asks for it first, and would otherwise
//! report that failure in place of the reason.

use std::sync::{Arc, atomic::Ordering};

use axum::body::Body;
use http::{HeaderValue, Method, Request, header, request::Parts};
use quorumpi_api::{
    client::MEMBERS_HEADER,
    join::{INFO_PATH, PATH as JOIN_PATH},
    pki::NODES_GROUP,
    status,
};
use tokio::time::timeout;
use tracing::error;

use crate::{
    CONTROLLER_MANAGER_USER, Server,
    auth::{self, User},
    call::{Call, lossy},
    cluster_view, custom, discovery,
    error::{ApiError, Result},
    health, images, join,
    kinds::{self, Nature},
    limits::DISCOVERY_PATIENCE,
    metrics, monitoring, operations,
    output::{self, Response},
    projects,
    route::{Query, Route, Verb},
    showing,
    subresources::Subresource,
    transcode::Wishes,
    verbs,
};

/// Answers a request. `peer` is whom its certificate or its token names.
pub async fn answer(server: Arc<Server>, peer: Option<User>, request: Request<Body>) -> Response {
    let is_agent = peer.as_ref().is_some_and(|user| user.is_in(NODES_GROUP));
    let wishes = Wishes::of(request.headers());
    let response = dispatch(server.clone(), peer, request)
        .await
        .unwrap_or_else(refuse);
    let mut response = wishes.grant(response).await.unwrap_or_else(refuse);
    if is_agent && let Some(members) = member_addresses(&server) {
        response.headers_mut().insert(MEMBERS_HEADER, members);
    }
    response
}

/// Where else an agent can turn. Its heartbeats keep it up to date, at no further cost.
fn member_addresses(server: &Server) -> Option<HeaderValue> {
    let members = server.store.status().members;
    let addresses = members.iter().map(|member| member.address.ip().to_string());
    Vec::from_iter(addresses).join(",").try_into().ok()
}

/// The reply to a request that has failed.
pub fn refuse(refusal: ApiError) -> Response {
    if refusal.reason == "InternalError" {
        error!(%refusal, "a request failed");
    }
    let mut response = output::json(refusal.code, refusal.status().to_string());
    response.headers_mut().extend(
        refusal
            .retry_after()
            .map(|seconds| (header::RETRY_AFTER, seconds.into())),
    );
    response
}

async fn dispatch(
    server: Arc<Server>,
    peer: Option<User>,
    request: Request<Body>,
) -> Result<Response> {
    let (head, body) = request.into_parts();
    let (path, query) = (head.uri.path(), Query::new(head.uri.query()));
    if head.method == Method::GET {
        if path.trim_end_matches('/') == "/version" {
            return output::ok(&discovery::version());
        } else if let Some(response) = health::answer(&server, path, head.uri.query()) {
            return Ok(response);
        }
    } else if head.method == Method::POST && path == JOIN_PATH {
        return join::answer(&server, &head, body).await;
    }
    let user = auth::authenticate(&server, peer, &head).await?;
    if let Some(steps) = operations::steps(path) {
        return operations::answer(&server, &user, &steps, &head, body).await;
    } else if let Some(rest) = images::rest(path) {
        return images::answer(&server, &user, rest, &head, body).await;
    } else if let Some(daemon) = monitoring::Daemon::at(path) {
        return monitoring::answer(&server, &user, daemon, &head).await;
    } else if showing::has_route(path) {
        return showing::answer(&server, &user, &head).await;
    }
    // Another member may only just have stored the definition.
    if path
        .strip_prefix("/apis/")
        .and_then(|rest| rest.split_once('/'))
        .is_some_and(|(group, rest)| !kinds::is_built_in(group) && rest.contains('/'))
    {
        server.store.read().await?;
    }
    let find = |group: &str, version: &str, plural: &str| {
        let custom = custom::find(&server, group, version, plural)?;
        Ok(custom.filter(|custom| custom.is_served || user.name == CONTROLLER_MANAGER_USER))
    };
    let Some(route) = Route::parse(&head.method, path, &query, find)? else {
        return match path {
            _ if head.method != Method::GET => Err(ApiError::wrong_method()),
            status::PATH => output::ok(&cluster_view::build(
                &server,
                query.text("only") == Some("members"),
            )?),
            INFO_PATH => join::cluster_info(&server),
            _ => {
                let _ = timeout(DISCOVERY_PATIENCE, server.store.read()).await;
                let accept = head
                    .headers
                    .get(header::ACCEPT)
                    .map(lossy)
                    .unwrap_or_default();
                discovery::answer(&server, path.trim_matches('/'), &accept)
            }
        };
    };
    let request = monitoring::Request::begin(&route);
    let response = take_route(server, user, route, query, head, body)
        .await
        .unwrap_or_else(refuse);
    request.end(response.status());
    Ok(response)
}

async fn take_route(
    server: Arc<Server>,
    user: User,
    route: Route,
    query: Query,
    head: Parts,
    body: Body,
) -> Result<Response> {
    authorize(&server, &user, &route).await?;
    auth::node::check_read(&server, &user, &route, &query)?;
    let call = Call::receive(server, user, route, query, head, body).await?;
    if let Some(warning) = call
        .route
        .custom
        .as_ref()
        .and_then(|custom| custom.warning.clone())
    {
        call.warn(warning);
    }
    let mut response = perform(&call).await.unwrap_or_else(refuse);
    call.add_warnings(response.headers_mut());
    Ok(response)
}

/// Brings this member up to date, so that every later read of its state is linearizable, and
/// checks the user's rights against that state.
async fn authorize(server: &Server, user: &User, route: &Route) -> Result<()> {
    server.store.check_quorum()?;
    // Renewals are the bulk of an idle cluster's traffic, and read nothing that must be fresh.
    if route.subresource == Some(Subresource::Claim) && auth::authorize(server, user, route).is_ok()
    {
        return Ok(());
    }
    let bootstrapped = server.bootstrapped.load(Ordering::Relaxed);
    server.store.read().await?;
    match auth::authorize(server, user, route) {
        Err(_) if !bootstrapped => Err(ApiError::unavailable(health::STARTING)),
        decision => decision,
    }
}

async fn perform(call: &Call) -> Result<Response> {
    if let Some(subresource) = call.route.subresource {
        return subresource.perform(call).await;
    }
    match call.route.resource.nature {
        Nature::Stored => {}
        Nature::Measured => return metrics::answer(call).await,
        Nature::Question => return auth::review::answer(call),
        Nature::Derived(_) => return projects::answer(call).await,
        Nature::Absent(_) => return Err(ApiError::no_route()),
    }
    match call.route.verb {
        Verb::Create => verbs::write::create(call).await,
        Verb::Get => verbs::read::get(call).await,
        Verb::List => verbs::read::list(call).await,
        Verb::Watch => verbs::watch::watch(call),
        Verb::Update | Verb::Patch => verbs::write::update(call).await,
        Verb::Delete => verbs::delete::delete(call).await,
        Verb::DeleteCollection => verbs::delete::delete_collection(call).await,
    }
}
