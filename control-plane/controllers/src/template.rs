//! Telling pod templates apart. The hash is our own, so it differs from what upstream gives the same
//! template.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use crate::pods::NAME_ALPHABET;

/// The label that a Deployment adds to the template of each of its sets.
pub const HASH_LABEL: &str = "pod-template-hash";
/// How much of an owner's name fits into a revision's, beside the hash.
const NAME_BYTES: usize = 242;

/// What makes two templates the same. Clients differ in whether they leave an empty field out or
/// write it as `{}`, and `kubectl rollout undo` sends a template back in its own spelling.
pub fn essence(template: &PodTemplateSpec) -> Value {
    fn prune(value: &mut Value) -> bool {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| prune(field));
                fields.sort_keys();
                !fields.is_empty()
            }
            Value::Array(items) => {
                for item in items.iter_mut() {
                    prune(item);
                }
                !items.is_empty()
            }
            other => !other.is_null(),
        }
    }
    let mut essence = json!(template);
    if let Some(Value::Object(labels)) = essence.pointer_mut("/metadata/labels") {
        labels.remove(HASH_LABEL);
    }
    prune(&mut essence);
    essence
}

/// FNV-1a, which, unlike the standard library's hash, stays the same from one release to the next.
pub fn hash(template: &PodTemplateSpec, collisions: i32) -> String {
    let text = format!("{}{collisions}", essence(template));
    let mut hash = text.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    let base = NAME_ALPHABET.len() as u64;
    let digit = |_| {
        let digit = NAME_ALPHABET[(hash % base) as usize];
        hash /= base;
        char::from(digit)
    };
    (0..10).map(digit).collect()
}

/// The name of the object that keeps one of an owner's templates.
pub fn name(owner: &str, hash: &str) -> String {
    let stem = owner[..owner.floor_char_boundary(NAME_BYTES)].trim_end_matches('.');
    format!("{stem}-{hash}")
}
