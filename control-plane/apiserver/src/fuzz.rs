//! Properties of the parsers that read what users send. `make fuzz` runs them at length.

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select},
};
use prost::encoding::encode_varint;
use quorumpi_api::selector::{FieldSelector, Selector};
use serde_json::{Value, json};

use crate::{
    document,
    kinds::{PODS, RESOURCES},
    object::Object,
    patch::PatchType,
    schema::{conform::conform, protobuf},
};

fn delimited(number: u64, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(number << 3 | 2, &mut bytes);
    encode_varint(content.len() as u64, &mut bytes);
    [&bytes, content].concat()
}

fn envelope(api_version: &str, kind: &str, content: &[u8]) -> Vec<u8> {
    let names = [
        delimited(1, api_version.as_bytes()),
        delimited(2, kind.as_bytes()),
    ];
    [
        b"k8s\0".to_vec(),
        delimited(1, &names.concat()),
        delimited(2, content),
    ]
    .concat()
}

/// Well-framed fields with small numbers, which get further than random bytes.
fn fields() -> impl Strategy<Value = Vec<u8>> {
    let number = (1..16_u8, any::<u64>(), 0..64_u32).prop_map(|(field, value, shift)| {
        let mut bytes = vec![field << 3];
        encode_varint(value >> shift, &mut bytes);
        bytes
    });
    let text =
        (1..8_u64, "[a-z0-9.]{0,3}").prop_map(|(field, text)| delimited(field, text.as_bytes()));
    prop_oneof![number, text].prop_recursive(6, 40, 3, |inner| {
        (1..4_u64, vec(inner, 0..3)).prop_map(|(field, inner)| delimited(field, &inner.concat()))
    })
}

fn json_of(words: &'static [&'static str]) -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        select(words).prop_map(Value::from)
    ];
    leaf.prop_recursive(5, 30, 4, move |inner| {
        prop_oneof![
            1 => vec(inner.clone(), 0..4).prop_map(Value::from),
            2 => btree_map(select(words), inner, 0..4).prop_map(|fields| json!(fields)),
        ]
    })
}

const STRATEGIC: &[&str] = &[
    "$patch",
    "$retainKeys",
    "$setElementOrder/containers",
    "$deleteFromPrimitiveList/finalizers",
    "a",
    "b",
    "containers",
    "delete",
    "env",
    "finalizers",
    "name",
    "replace",
    "volumes",
];
const POINTERS: &[&str] = &[
    "",
    "/",
    "/metadata",
    "/spec",
    "/spec/a",
    "/spec/containers/-",
    "/spec/containers/0",
    "/spec/containers/9",
    "/~2",
];
const SELECTOR_WORDS: &[&str] = &[
    "a", "b.c/d", "1", "é", "=", "==", "!=", "!", ",", " in ", " notin ", "(", ")", "<", ">", " ",
    "\\",
];

fn pod() -> Value {
    json!({
        "metadata": {"name": "a", "finalizers": ["a", "b"]},
        "spec": {"containers": [{"name": "a", "env": [{"name": "b"}]}, {"name": "b"}], "volumes": [{"name": "a"}]},
    })
}

/// Whatever conforms must have its kind's Rust type, or a user's mistake would become a 500.
fn admit(mut value: Value, resource: &crate::kinds::Resource) {
    if conform(&mut value, resource.message()).is_ok() {
        (value["apiVersion"], value["kind"]) = (resource.api_version.into(), resource.kind.into());
        let object = resource
            .store(Object::from_value(value).unwrap(), None)
            .unwrap();
        let mut admission =
            crate::kinds::Admission::new(None, quorumpi_api::timing::Profile::Fast.timing());
        (resource.admit)(&object, None, &mut admission).unwrap();
    }
}

proptest! {
    #[test]
    fn protobuf_gives_an_object_or_an_error(kind: Index, content in vec(fields(), 0..4), damage in vec(any::<(Index, u8)>(), 0..2)) {
        let resource = *kind.get(&Vec::from_iter(RESOURCES.iter().filter(|r| r.is_described() && r.view.is_none())));
        let mut body = envelope(resource.api_version, resource.kind, &content.concat());
        for (place, byte) in damage {
            *place.get_mut(&mut body) = byte;
        }
        if let Ok(value) = protobuf::decode(&body) {
            prop_assert!(value.is_object());
            admit(value, resource);
        }
    }

    #[test]
    fn protobuf_keeps_every_entry_of_a_map(data in btree_map(".*", ".*", 1..4)) {
        let entry = |(key, value): (&String, &String)| delimited(2, &[delimited(1, key.as_bytes()), delimited(2, value.as_bytes())].concat());
        let body = envelope("v1", "ConfigMap", &Vec::from_iter(data.iter().flat_map(entry)));
        prop_assert_eq!(&protobuf::decode(&body).unwrap()["data"], &json!(data));
    }

    #[test]
    fn selector_is_refused_or_survives_being_written_out(words in vec(select(SELECTOR_WORDS), 0..9), noise in "(?s).{0,2}") {
        for text in [words.concat(), words.concat() + &noise] {
            if let Ok(selector) = text.parse::<Selector>() {
                let again: Selector = selector.to_string().parse().unwrap();
                for labels in [[("a", "1")], [("a", "a")], [("b.c/d", "")]] {
                    let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
                    prop_assert_eq!(selector.matches(&labels), again.matches(&labels));
                }
            }
            if let Ok(selector) = text.parse::<FieldSelector>() && let Some(wanted) = selector.required("a") {
                let other = format!("{wanted}x");
                prop_assert!(!selector.matches(|_| &other));
            }
        }
    }

    #[test]
    fn patch_that_merges_gives_an_object_or_an_error(metadata in json_of(STRATEGIC), spec in json_of(STRATEGIC)) {
        for format in [PatchType::Strategic, PatchType::Merge] {
            let (mut target, patch) = (pod(), json!({"metadata": metadata, "spec": spec}));
            if format.apply(patch, &mut target, Some(PODS.message())).is_ok() {
                prop_assert!(target.is_object());
                admit(target, &PODS);
            }
        }
    }

    #[test]
    fn patch_of_operations_is_made_or_refused(
        operations in vec((select(&["add", "copy", "move", "remove", "replace", "test"][..]), select(POINTERS), select(POINTERS), json_of(STRATEGIC)), 0..5),
    ) {
        let patch = operations.iter().map(|(op, path, from, value)| json!({"op": op, "path": path, "from": from, "value": value}));
        let mut target = pod();
        match PatchType::Json.apply(patch.collect(), &mut target, None) {
            Ok(()) => admit(target, &PODS),
            Err(error) => prop_assert!(error.code.is_client_error()),
        }
    }

    #[test]
    fn patch_text_reads_the_same_as_json_and_as_yaml(value in json_of(STRATEGIC), damage: (Index, u8)) {
        let (mut json, mut yaml) = (value.to_string().into_bytes(), serde_saphyr::to_string(&value).unwrap().into_bytes());
        prop_assert_eq!(&document::from_json(&json).unwrap().value, &value);
        prop_assert_eq!(&document::from_yaml(&yaml).unwrap().value, &value);
        (*damage.0.get_mut(&mut json), *damage.0.get_mut(&mut yaml)) = (damage.1, damage.1);
        for error in [document::from_json(&json), document::from_yaml(&yaml)].into_iter().filter_map(Result::err) {
            prop_assert!(!error.is_empty());
        }
    }
}
