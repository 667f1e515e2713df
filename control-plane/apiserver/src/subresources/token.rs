//! `serviceaccounts/token`: issues a token. Nothing is stored.

use jiff::Timestamp;
use k8s_openapi::{
    api::authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};

use crate::{
    auth::{
        node,
        token::{Bearer, Claims, ISSUER, Identity},
    },
    call::Call,
    error::{ApiError, Result},
    kinds::{NODES, PODS, SECRETS},
    object::Object,
    output::{self, Response},
    validation::Problems,
};

const DEFAULT_SECONDS: i64 = 3600;
const MIN_SECONDS: i64 = 600;
const MAX_SECONDS: i64 = 1 << 32;

pub fn issue(call: &Call) -> Result<Response> {
    let mut request: TokenRequest = call.decode_as()?;
    let account = Object::from_entry(&*call.entry()?)?;
    let spec = &mut request.spec;
    let seconds = *spec.expiration_seconds.get_or_insert(DEFAULT_SECONDS);
    let mut problems = Problems::default();
    problems.between(
        "spec.expirationSeconds",
        Some(seconds),
        MIN_SECONDS,
        MAX_SECONDS,
    );
    problems.into_result("authentication.k8s.io", "TokenRequest", account.name())?;
    if spec.audiences.is_empty() {
        spec.audiences.push(ISSUER.into());
    }
    let mut bearer = Bearer {
        namespace: call.route.namespace.clone(),
        serviceaccount: identity(&account),
        ..Bearer::default()
    };
    if let Some(reference) = &spec.bound_object_ref {
        bind(call, reference, &mut bearer)?;
    }
    node::check_token(call, bearer.pod.as_ref().map(|pod| &*pod.name))?;
    let now = call.server.now();
    let claims = Claims {
        iss: ISSUER.into(),
        sub: bearer.user().name,
        aud: spec.audiences.clone(),
        iat: now.as_second(),
        exp: now.as_second() + seconds,
        bearer,
    };
    request.metadata.creation_timestamp = Some(Time(now));
    request.status = Some(TokenRequestStatus {
        expiration_timestamp: Time(Timestamp::from_second(claims.exp).map_err(ApiError::internal)?),
        token: if call.dry_run {
            String::new()
        } else {
            call.server.token_key.sign(&claims)?
        },
    });
    output::created(&request)
}

fn identity(object: &Object) -> Identity {
    Identity {
        name: object.name().into(),
        uid: object.uid().into(),
    }
}

/// Makes the token die with another object.
fn bind(call: &Call, reference: &BoundObjectReference, bearer: &mut Bearer) -> Result<()> {
    let (resource, slot) = match reference.kind.as_deref() {
        Some("Pod") => (&PODS, &mut bearer.pod),
        Some("Secret") => (&SECRETS, &mut bearer.secret),
        Some("Node") => (&NODES, &mut bearer.node),
        _ => {
            return Err(ApiError::bad_request(
                "a token can be bound only to a Pod, a Secret or a Node",
            ));
        }
    };
    let name = reference.name.as_deref().unwrap_or_default();
    let entry = call
        .server
        .store
        .local()
        .get(&resource.key(&call.route.namespace, name));
    let object = Object::from_entry(&*entry.ok_or_else(|| ApiError::not_found(resource, name))?)?;
    if reference
        .uid
        .as_ref()
        .is_some_and(|uid| uid != object.uid())
    {
        return Err(ApiError::conflict(
            resource,
            name,
            "its UID is not the one in boundObjectRef",
        ));
    }
    if resource.is(&PODS) && object.spec("serviceAccountName") != call.route.name.as_str() {
        return Err(ApiError::bad_request(format!(
            "pod {name} runs as another service account"
        )));
    }
    *slot = Some(identity(&object));
    Ok(())
}
