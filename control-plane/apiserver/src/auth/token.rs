//! Service account tokens: JSON Web Tokens with upstream's claims, signed with ES256.
//!
//! Every member has the same key, so any of them accepts what another issued. A token names its
//! account's UID, and so dies with the account even if one of the same name is made again. It can
//! be bound in the same way to a pod, a secret or a node.
//!
//! Only one algorithm is ever tried, whatever a token's header says.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use ring::{
    error::KeyRejected,
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, KeyPair, UnparsedPublicKey},
};
use serde::{Deserialize, Serialize};

use super::User;
use crate::{
    Server,
    error::{ApiError, Result},
    kinds::{NODES, PODS, SECRETS, SERVICE_ACCOUNTS},
    object::peek,
};

/// The issuer of tokens, and the audience that this server answers to.
pub const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

/// How long a token outlasts the `deletionTimestamp` of an object that a finalizer still holds.
const LEEWAY_SECONDS: i64 = 60;

/// What a token says. Times are seconds since 1970, in cluster time.
#[derive(Debug, Deserialize, Serialize)]
pub struct Claims {
    pub iss: String,
    pub sub: String,
    pub aud: Vec<String>,
    pub iat: i64,
    pub exp: i64,
    #[serde(rename = "kubernetes.io")]
    pub bearer: Bearer,
}

/// The objects that must exist for a token to count.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Bearer {
    pub namespace: String,
    pub serviceaccount: Identity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Identity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Identity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Identity>,
}

/// One object, told apart from any other that has had its name.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Identity {
    pub name: String,
    pub uid: String,
}

impl Bearer {
    pub fn user(&self) -> User {
        User::service_account(&self.namespace, &self.serviceaccount.name)
    }

    /// Refuses the token if this member's state lacks one of its objects.
    pub fn check(&self, server: &Server) -> Result<()> {
        for (resource, identity) in [
            (&SERVICE_ACCOUNTS, Some(&self.serviceaccount)),
            (&PODS, self.pod.as_ref()),
            (&SECRETS, self.secret.as_ref()),
            (&NODES, self.node.as_ref()),
        ] {
            let Some(Identity { name, uid }) = identity else {
                continue;
            };
            let entry = server
                .store
                .local()
                .get(&resource.key(&self.namespace, name));
            let stored = entry
                .map(|entry| entry.value.clone())
                .unwrap_or("{}".into());
            let deadline = peek::<Time>(&stored, "metadata.deletionTimestamp")?;
            let is_overdue = deadline
                .is_some_and(|end| end.0.as_second() + LEEWAY_SECONDS < server.now().as_second());
            if is_overdue || peek::<String>(&stored, "metadata.uid")?.as_ref() != Some(uid) {
                return Err(refusal(&format!(
                    "the token's {} {name:?} has been deleted",
                    resource.kind
                )));
            }
        }
        Ok(())
    }
}

/// The key that signs and checks tokens.
pub struct TokenKey(EcdsaKeyPair);

impl TokenKey {
    pub fn new(pkcs8: &[u8]) -> Result<Self, KeyRejected> {
        let algorithm = &signature::ECDSA_P256_SHA256_FIXED_SIGNING;
        EcdsaKeyPair::from_pkcs8(algorithm, pkcs8, &SystemRandom::new()).map(Self)
    }

    pub fn sign(&self, claims: &Claims) -> Result<String> {
        let header = BASE64.encode(r#"{"alg":"ES256","typ":"JWT"}"#);
        let signed = format!("{header}.{}", BASE64.encode(serde_json::to_vec(claims)?));
        let signature = self.0.sign(&SystemRandom::new(), signed.as_bytes());
        let signature = signature.map_err(|_| ApiError::internal("no randomness to sign with"))?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }

    /// The claims of a token that this key signed, and that is good for one of the `audiences` at the time `now`.
    fn verify(&self, token: &str, audiences: &[String], now: i64) -> Result<Claims, &'static str> {
        let read = || -> Option<Claims> {
            let (signed, signature) = token.rsplit_once('.')?;
            let key =
                UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_FIXED, self.0.public_key());
            key.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?)
                .ok()?;
            serde_json::from_slice(&BASE64.decode(signed.split_once('.')?.1).ok()?).ok()
        };
        match read() {
            None => Err("this cluster did not issue the token"),
            Some(claims) if claims.exp <= now => Err("the token has expired"),
            Some(claims)
                if !claims
                    .aud
                    .iter()
                    .any(|audience| audiences.contains(audience)) =>
            {
                Err("the token is meant for another audience")
            }
            Some(claims) => Ok(claims),
        }
    }
}

fn refusal(why: &str) -> ApiError {
    ApiError::unauthorized(format!("{why}; get another with `kubectl create token`"))
}

/// The user that a token stands for, and those of the `audiences` that it is meant for.
pub fn identify(server: &Server, token: &str, audiences: &[String]) -> Result<(User, Vec<String>)> {
    let claims = server
        .token_key
        .verify(token, audiences, server.now().as_second());
    let Claims {
        mut aud, bearer, ..
    } = claims.map_err(refusal)?;
    aud.retain(|audience| audiences.contains(audience));
    let mut user = bearer.user();
    for (sort, identity) in [("pod", &bearer.pod), ("node", &bearer.node)] {
        for (part, value) in identity
            .iter()
            .flat_map(|own| [("name", &own.name), ("uid", &own.uid)])
        {
            user.extra.insert(
                format!("authentication.kubernetes.io/{sort}-{part}"),
                vec![value.clone()],
            );
        }
    }
    user.uid = Some(bearer.serviceaccount.uid.clone());
    user.bearer = Some(Arc::new(bearer));
    Ok((user, aud))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> TokenKey {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        TokenKey::new(&pair.serialize_der()).unwrap()
    }

    fn token(key: &TokenKey, audience: &str) -> String {
        let (iss, sub, aud) = (ISSUER.into(), String::new(), vec![audience.into()]);
        let claims = Claims {
            iss,
            sub,
            aud,
            iat: 0,
            exp: 100,
            bearer: Bearer::default(),
        };
        key.sign(&claims).unwrap()
    }

    #[test]
    fn a_token_counts_only_unaltered_in_time_and_for_this_server() {
        let (ours, theirs) = (key(), key());
        let good = token(&ours, ISSUER);
        assert_eq!(ours.verify(&good, &[ISSUER.into()], 99).unwrap().exp, 100);
        let unsigned = format!("{}.", good.rsplit_once('.').unwrap().0);
        for (token, now, complaint) in [
            (good.clone(), 100, "expired"),
            (token(&ours, "vault"), 0, "audience"),
            (token(&theirs, ISSUER), 0, "did not issue"),
            (good.replacen('.', ".e", 1), 0, "did not issue"),
            (unsigned, 0, "did not issue"),
        ] {
            assert!(
                ours.verify(&token, &[ISSUER.into()], now)
                    .unwrap_err()
                    .contains(complaint),
                "{complaint}"
            );
        }
    }
}
