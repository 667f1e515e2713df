//! Reads a request's method and URL: which verb, on which resource?
//!
//! ```text
//! /api/v1[/namespaces/NAMESPACE]/PLURAL[/NAME[/SUBRESOURCE]]               the core group
//! /apis/GROUP/VERSION[/namespaces/NAMESPACE]/PLURAL[/NAME[/SUBRESOURCE]]   the others
//! ```

use std::{borrow::Cow, fmt::Display, str::FromStr, sync::Arc};

use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use quorumpi_api::selector::FieldSelector;

use crate::{
    custom::Custom,
    decode::Form,
    error::{ApiError, Result},
    kinds::{self, DEFINITIONS, Nature, Resource},
    object::Object,
    options,
    subresources::Subresource,
};

/// What a request does, in the words that roles use.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verb {
    Create,
    Delete,
    DeleteCollection,
    Get,
    List,
    Patch,
    Update,
    Watch,
}

impl Verb {
    pub const ALL: [Self; 8] = {
        use Verb::*;
        [
            Create,
            Delete,
            DeleteCollection,
            Get,
            List,
            Patch,
            Update,
            Watch,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
            Self::Get => "get",
            Self::List => "list",
            Self::Patch => "patch",
            Self::Update => "update",
            Self::Watch => "watch",
        }
    }

    pub fn is_read(self) -> bool {
        matches!(self, Self::Get | Self::List | Self::Watch)
    }

    /// Whether the request's body is an object of the route's kind.
    pub fn sends_object(self) -> bool {
        matches!(self, Self::Create | Self::Update)
    }
}

/// A URL's query parameters. An empty one counts as absent.
#[derive(Debug, Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn new(text: Option<&str>) -> Self {
        let pairs = form_urlencoded::parse(text.unwrap_or_default().as_bytes());
        Self(pairs.into_owned().collect())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).filter(|value| !value.is_empty()).last()
    }

    /// Every value of a parameter that may be repeated, empty ones too.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let named = self.0.iter().filter(move |(own, _)| own == name);
        named.map(|(_, value)| value.as_str())
    }

    /// As upstream has it, anything but `0` and `false` is true.
    pub fn flag(&self, name: &str) -> Option<bool> {
        let text = self.text(name)?;
        Some(text != "0" && !text.eq_ignore_ascii_case("false"))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|error| ApiError::bad_request(format!("invalid {name}: {error}")))
    }
}

/// A verb and what it acts on.
#[derive(Clone)]
pub struct Route {
    pub verb: Verb,
    pub resource: &'static Resource,
    /// Set if the kind is a custom one.
    pub custom: Option<Arc<Custom>>,
    /// Empty for a cluster-wide resource, and for all namespaces at once.
    pub namespace: String,
    /// Empty for a collection.
    pub name: String,
    pub subresource: Option<Subresource>,
}

impl Route {
    /// The route of a request, or nothing if its path does not lead into a group's version.
    /// `find` looks a custom kind up by its group, version and plural.
    pub fn parse(
        method: &Method,
        path: &str,
        query: &Query,
        find: impl FnOnce(&str, &str, &str) -> Result<Option<Arc<Custom>>>,
    ) -> Result<Option<Self>> {
        options::check_selectors(query)?;
        let steps = path.trim_matches('/').split('/').map(decode_step);
        let steps = steps.collect::<Option<Vec<_>>>();
        let steps: Vec<&str> = steps.iter().flatten().map(String::as_str).collect();
        let (group, version, rest) = match steps.as_slice() {
            ["api", version, rest @ ..] if !rest.is_empty() => ("", *version, rest),
            ["apis", group, version, rest @ ..] if !rest.is_empty() => (*group, *version, rest),
            _ => return Ok(None),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let wanted = |r: &&Resource| (r.group, r.version, r.plural) == (group, version, rest[0]);
        let (resource, custom) = match kinds::built_in().find(wanted) {
            Some(resource) => (resource, None),
            None => {
                let custom = find(group, version, rest[0])?.ok_or_else(ApiError::no_route)?;
                (custom.resource, Some(custom))
            }
        };
        refuse_what_is_absent(method, resource, rest)?;
        let name = rest.get(1).copied().unwrap_or_default();
        let subresource = match rest {
            [_] | [_, _] => None,
            [_, _, part] => {
                let found = resource.subresources.iter().find(|s| s.name() == *part);
                Some(*found.ok_or_else(ApiError::no_route)?)
            }
            _ => return Err(ApiError::no_route()),
        };
        let verb = verb(method, name, query).ok_or_else(ApiError::wrong_method)?;
        let opens_session = verb == Verb::Get && subresource.is_some_and(Subresource::is_session);
        let verb = if opens_session { Verb::Create } else { verb };
        let allowed = match subresource {
            Some(subresource) => subresource.verbs().contains(&verb),
            None => resource.verbs().contains(&verb) && (verb != Verb::Create || name.is_empty()),
        };
        let across_namespaces = name.is_empty() && verb.is_read();
        if resource.namespaced == namespace.is_empty()
            && !(resource.namespaced && across_namespaces)
        {
            return Err(ApiError::no_route());
        } else if !allowed {
            return Err(ApiError::wrong_method());
        }
        // A list of one named object needs only the right to that name.
        let fields = query.parsed::<FieldSelector>("fieldSelector")?;
        let selected = fields
            .as_ref()
            .and_then(|fields| fields.required("metadata.name"));
        let name = selected
            .filter(|_| across_namespaces)
            .unwrap_or(name)
            .into();
        let namespace = namespace.into();
        Ok(Some(Self {
            verb,
            resource,
            custom,
            namespace,
            name,
            subresource,
        }))
    }

    /// The route by which a built-in kind's objects are created.
    pub fn to_create(resource: &'static Resource, namespace: &str) -> Self {
        let (verb, namespace, name) = (Verb::Create, namespace.into(), String::new());
        Self {
            verb,
            resource,
            custom: None,
            namespace,
            name,
            subresource: None,
        }
    }

    /// What its objects must look like.
    pub fn form(&self) -> Form<'_> {
        self.custom
            .as_deref()
            .map_or_else(|| Form::Table(self.resource.message()), Form::Custom)
    }

    /// A custom kind has no protobuf, and the table does not have that of a definition's schemas.
    pub fn takes_protobuf(&self) -> bool {
        self.subresource == Some(Subresource::Scale)
            || (self.custom.is_none() && !self.resource.is(&DEFINITIONS))
    }

    /// A stored object, in this route's version.
    pub fn show<'a>(&self, stored: &'a Object) -> Result<Cow<'a, Object>> {
        match &self.custom {
            Some(custom) => custom.show(stored).map(Cow::Owned),
            None => self.resource.show(stored),
        }
    }

    /// An object in this route's version, as it is to be stored in place of `old`.
    pub fn store(&self, shown: Object, old: Option<&Object>) -> Result<Object> {
        match &self.custom {
            Some(custom) => Ok(custom.store(shown)),
            None => self.resource.store(shown, old),
        }
    }

    /// The named object's key in the store.
    pub fn key(&self) -> String {
        self.resource.key(&self.namespace, &self.name)
    }
}

/// Refuses, by name, a kind or a subresource that upstream has. `steps` begin with the kind's plural.
fn refuse_what_is_absent(method: &Method, resource: &Resource, steps: &[&str]) -> Result<()> {
    let (what, why) = match (resource.nature, resource.group, steps) {
        (Nature::Absent(why), ..) => (resource.kind, why),
        (_, "", ["pods" | "services" | "nodes", _, "proxy", ..]) => {
            ("the proxy subresource", "use `kubectl port-forward`")
        }
        (_, "", ["pods", _, "ephemeralcontainers"]) => (
            "an ephemeral container",
            "use `kubectl exec`, or `kubectl debug --copy-to`",
        ),
        (_, "", ["pods", _, "resize"]) => (
            "resizing a running pod",
            "change its workload's template instead",
        ),
        _ => return Ok(()),
    };
    let message = format!("{what} is not supported: {why}");
    // A client that looks before it creates, or that tidies up, must find nothing there.
    Err(match (method.as_str(), steps.len()) {
        ("GET" | "DELETE", 2) => ApiError::new(StatusCode::NOT_FOUND, "NotFound", message),
        _ => ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message),
    })
}

/// Steps become parts of keys, so none may be empty or hide a slash.
fn decode_step(step: &str) -> Option<String> {
    let step = percent_decode_str(step).decode_utf8().ok()?;
    (!step.is_empty() && !step.contains('/')).then(|| step.into_owned())
}

fn verb(method: &Method, name: &str, query: &Query) -> Option<Verb> {
    Some(match (method.as_str(), name.is_empty()) {
        ("GET", true) if query.flag("watch") == Some(true) => Verb::Watch,
        ("GET", true) => Verb::List,
        ("GET", false) => Verb::Get,
        ("POST", _) => Verb::Create,
        ("PUT", false) => Verb::Update,
        ("PATCH", false) => Verb::Patch,
        ("DELETE", true) => Verb::DeleteCollection,
        ("DELETE", false) => Verb::Delete,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(request: &str) -> String {
        let (method, url) = request.split_once(' ').unwrap();
        let url: http::Uri = url.parse().unwrap();
        match Route::parse(
            &method.parse().unwrap(),
            url.path(),
            &Query::new(url.query()),
            |_, _, _| Ok(None),
        ) {
            Ok(Some(route)) => format!("{} {}", route.verb.name(), route.key()),
            Ok(None) => "other".into(),
            Err(error) => error.reason.into(),
        }
    }

    #[test]
    fn urls_lead_to_verbs_and_keys() {
        for (request, expected) in [
            ("GET /api/v1/pods?watch=1", "watch /core/pods/"),
            (
                "GET /api/v1/namespaces/a/pods?fieldSelector=metadata.name%3Db",
                "list /core/pods/a/b",
            ),
            (
                "PUT /api/v1/namespaces/a/finalize",
                "update /core/namespaces/a",
            ),
            (
                "DELETE /apis/apps/v1/namespaces/a/deployments",
                "deletecollection /apps/deployments/a/",
            ),
            ("GET /api/v1/nodes/a%3Ab", "get /core/nodes/a:b"),
            (
                "GET /api/v1/namespaces/a/pods/b/exec",
                "create /core/pods/a/b",
            ),
            ("GET /api/v1/pods/b", "NotFound"),
            ("DELETE /api/v1/pods", "NotFound"),
            ("GET /api/v1/namespaces/a/nodes", "NotFound"),
            ("POST /api/v1/namespaces/a/pods/b", "MethodNotAllowed"),
            ("GET /api/v1/namespaces/a%2Fb/pods", "other"),
            ("GET /apis/apps/v1", "other"),
        ] {
            assert_eq!(route(request), expected, "{request}");
        }
    }
}
