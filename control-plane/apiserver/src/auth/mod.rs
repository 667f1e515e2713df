//! Who is asking, and may they?
//!
//! A user is known by a client certificate or a service account's [`token`]. What they may do is
//! decided by [`rbac`], and for agents narrowed further by [`node`]. A request with no credentials
//! gets nothing here, whatever any role says.
//!
//! Left out: only a node certificate can be revoked, through the [`roll`].

mod needs;
pub mod node;
pub mod rbac;
pub mod review;
pub mod roll;
pub mod token;

use http::{header::AUTHORIZATION, request::Parts};
use quorumpi_api::pki::Facts;

use self::rbac::Action;
use crate::{
    Server,
    call::lossy,
    error::{ApiError, Result},
    route::Route,
};

/// The group that may do anything, so that no mistake in a role can lock everyone out.
pub const MASTERS_GROUP: &str = "system:masters";
const AUTHENTICATED_GROUP: &str = "system:authenticated";
const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// An authenticated user.
#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
    /// The hash of the key in its certificate, if it is known by one.
    key_hash: Option<String>,
}

impl User {
    pub fn new(name: &str, groups: impl IntoIterator<Item = String>) -> Self {
        let groups = groups.into_iter().chain([AUTHENTICATED_GROUP.into()]);
        Self {
            name: name.into(),
            groups: groups.collect(),
            key_hash: None,
        }
    }

    /// The user of a verified certificate: its common name, with its organisations as groups.
    pub fn from_certificate(der: &[u8]) -> Option<Self> {
        let facts = Facts::from_der(der)?;
        Some(Self {
            key_hash: Some(facts.key_hash),
            ..Self::new(&facts.user, facts.groups)
        })
    }

    fn service_account(namespace: &str, name: &str) -> Self {
        let groups = [
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{namespace}"),
        ];
        Self::new(
            &format!("{SERVICE_ACCOUNT_PREFIX}{namespace}:{name}"),
            groups,
        )
    }

    /// The namespace and name of the service account that this user is.
    fn as_service_account(&self) -> Option<(&str, &str)> {
        self.name
            .strip_prefix(SERVICE_ACCOUNT_PREFIX)?
            .split_once(':')
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }
}

/// The user as whom a request acts.
pub async fn authenticate(server: &Server, peer: Option<User>, head: &Parts) -> Result<User> {
    let header = head.headers.get(AUTHORIZATION).map(lossy);
    let user = match (peer, header.as_deref().map(|header| header.split_once(' '))) {
        (Some(user), _) => {
            // This member may not have heard yet that the board has joined again.
            if roll::check(&server.store.local(), &user).is_err() {
                roll::check(&server.store.read().await?, &user)?;
            }
            user
        }
        (None, Some(Some((scheme, token)))) if scheme.eq_ignore_ascii_case("bearer") => {
            token::authenticate(server, token.trim()).await?
        }
        (None, Some(_)) => {
            return Err(ApiError::unauthorized(
                "only bearer tokens and client certificates are accepted",
            ));
        }
        (None, None) => {
            return Err(ApiError::denied(format!(
                "forbidden: User \"system:anonymous\" cannot {} path {:?}; present a client \
                 certificate or a token",
                head.method.as_str().to_lowercase(),
                head.uri.path(),
            )));
        }
    };
    impersonate(server, user, head)
}

/// Honours `kubectl --as` and `--as-group`, for those who may use them.
fn impersonate(server: &Server, user: User, head: &Parts) -> Result<User> {
    let groups: Vec<_> = head
        .headers
        .get_all("impersonate-group")
        .iter()
        .map(lossy)
        .collect();
    let name = match head.headers.get("impersonate-user") {
        Some(name) => lossy(name),
        None if groups.is_empty() => return Ok(user),
        None => {
            return Err(ApiError::bad_request(
                "impersonating a group needs a user too; add --as",
            ));
        }
    };
    let policy = server.policy.current(&server.store)?;
    let check = |resource, namespace, name| {
        let action = Action {
            verb: "impersonate",
            resource,
            namespace,
            name,
            ..Action::default()
        };
        let allowed = policy.allows(&user, &action).then_some(());
        allowed.ok_or_else(|| ApiError::denied(action.refusal(&user)))
    };
    groups
        .iter()
        .try_for_each(|group| check("groups", "", group))?;
    let assumed = User::new(&name, groups.iter().cloned());
    match assumed.as_service_account() {
        Some((namespace, name)) => {
            check("serviceaccounts", namespace, name)?;
            if groups.is_empty() {
                return Ok(User::service_account(namespace, name));
            }
        }
        None => check("users", "", &name)?,
    }
    Ok(assumed.clone())
}

/// Checks, against this member's state, that `user` may take `route`.
pub fn authorize(server: &Server, user: &User, route: &Route) -> Result<()> {
    roll::check(&server.store.local(), user)?;
    if needs::allows(&server.store, user, route)? {
        return Ok(());
    }
    let is_namespace = route.resource.is(&crate::kinds::NAMESPACES);
    let action = Action {
        verb: route.verb.name(),
        group: route.resource.group,
        resource: route.resource.plural,
        subresource: route
            .subresource
            .map_or("", |subresource| subresource.name()),
        // A namespace counts as inside itself, so that a role bound there can reach it.
        namespace: if is_namespace {
            &route.name
        } else {
            &route.namespace
        },
        name: &route.name,
        path: None,
    };
    if !server.policy.current(&server.store)?.allows(user, &action) {
        return Err(ApiError::forbidden(
            route.resource,
            &route.name,
            action.refusal(user),
        ));
    }
    node::check_route(user, route)
}
