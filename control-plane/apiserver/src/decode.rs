//! From a request's body to the object that it wants.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    call::Call,
    custom::Custom,
    document::{self, Document},
    error::{ApiError, Result},
    limits::{MAX_OBJECT_DEPTH, MAX_REMARKS},
    object::Object,
    patch::PatchType,
    route::{Route, Verb},
    schema::{
        Message,
        conform::{Mismatch, conform},
        protobuf,
        shape::Shape,
    },
};

/// What a body must be: a built-in kind, or a custom one.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    Table(&'static Message),
    Custom(&'a Custom),
}

impl<'a> Form<'a> {
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Table(message) => (message.api_version().unwrap_or_default(), message.kind()),
            Self::Custom(custom) => (custom.resource.api_version, custom.resource.kind),
        }
    }

    /// Brings a value to this form, and returns the paths of the unknown fields that it had.
    fn conform(self, value: &mut Value) -> Result<Vec<String>, Mismatch> {
        match self {
            Self::Table(message) => conform(value, message),
            Self::Custom(custom) => custom.schema.prune(value),
        }
    }

    pub fn shape(self) -> Shape<'a> {
        match self {
            Self::Table(message) => Shape::of(message),
            Self::Custom(custom) => Shape::Custom(&custom.schema),
        }
    }
}

impl Call {
    /// The body, in whichever encoding it came.
    pub fn document(&self) -> Result<Document> {
        let is_binary = self.media_type == protobuf::MEDIA_TYPE;
        let document = match self.media_type.as_str() {
            _ if self.is_apply() => document::from_yaml(&self.body),
            _ if self.route.verb == Verb::Patch => document::from_json(&self.body),
            "" | "application/json" => document::from_json(&self.body),
            "application/yaml" => document::from_yaml(&self.body),
            _ if is_binary && (self.route.takes_protobuf() || !self.route.verb.sends_object()) => {
                let value = protobuf::decode(&self.body).map_err(|error| error.to_string());
                value.map(|value| Document {
                    value,
                    ..Document::default()
                })
            }
            other => {
                return Err(ApiError::unsupported_media(format!(
                    "this body cannot be {other:?}; send application/json or application/yaml"
                )));
            }
        };
        document.map_err(|why| {
            ApiError::bad_request(format!("cannot decode the request's body: {why}"))
        })
    }

    /// The body, which must be of this form.
    pub fn decode(&self, form: Form) -> Result<Object> {
        let Document { value, duplicates } = self.document()?;
        self.check_with(value, form, &duplicates)
    }

    /// The body, which must be a `K`, without the status that is the server's to fill in.
    pub fn decode_as<K: k8s_openapi::Resource + DeserializeOwned>(&self) -> Result<K> {
        let message = Message::of_kind(K::API_VERSION, K::KIND).ok_or_else(ApiError::no_route)?;
        let mut object = self.decode(Form::Table(message))?;
        object.rest.remove("status");
        object.to_typed()
    }

    /// What an update or a patch wants in place of `current`.
    pub fn desired(&self, current: &Object, form: Form) -> Result<Object> {
        let Some(format) = self.patch_type else {
            return self.decode(form);
        };
        let (mut value, patch) = (current.to_value()?, self.document()?);
        let message = match form {
            Form::Table(message) => Some(message),
            Form::Custom(_) => None,
        };
        format.apply(patch.value, &mut value, message)?;
        self.check_with(value, form, &patch.duplicates)
    }

    /// The body of an apply, just as it was written: a field that it leaves out is not a zero.
    pub fn configuration(&self, form: Form) -> Result<Value> {
        let Document { value, duplicates } = self.document()?;
        let refuse = |why: String| {
            ApiError::bad_request(format!("the configuration cannot be applied: {why}"))
        };
        let (api_version, kind) = form.names();
        if value["apiVersion"] != api_version || value["kind"] != kind {
            return Err(refuse(format!(
                "it must say `apiVersion: {api_version}` and `kind: {kind}`"
            )));
        } else if !value["metadata"]["managedFields"].is_null() {
            return Err(refuse("metadata.managedFields must be nil".into()));
        }
        let unknown = form
            .conform(&mut value.clone())
            .map_err(|why| refuse(why.to_string()))?;
        if let Some(path) = unknown.first() {
            return Err(refuse(format!(".{path}: field not declared in schema")));
        }
        self.remark(kind, &duplicates, &[])?;
        Ok(value)
    }

    /// Checks that `value` is of this form, and that it is the object that the URL names.
    pub fn check(&self, value: Value, form: Form) -> Result<Object> {
        self.check_with(value, form, &[])
    }

    fn check_with(&self, mut value: Value, form: Form, duplicates: &[String]) -> Result<Object> {
        let (api_version, kind) = form.names();
        let refuse = |why| self.misshapen(kind, why);
        if document::is_too_deep(&value) {
            return Err(refuse(format!(
                "it is nested more than {MAX_OBJECT_DEPTH} levels deep"
            )));
        }
        for (field, expected) in [("kind", kind), ("apiVersion", api_version)] {
            if let Some(given) = value[field]
                .as_str()
                .filter(|g| !g.is_empty() && *g != expected)
            {
                return Err(refuse(format!(
                    "its {field} is {given:?}, and must be {expected:?}"
                )));
            }
        }
        let unknown = form
            .conform(&mut value)
            .map_err(|error| refuse(error.to_string()))?;
        self.remark(kind, duplicates, &unknown)?;
        (value["kind"], value["apiVersion"]) = (kind.into(), api_version.into());
        let mut object = Object::from_value(value)?;
        let Route {
            namespace, name, ..
        } = &self.route;
        let metadata = &mut object.metadata;
        if namespace.is_empty() {
            metadata.namespace = None;
        }
        for (field, given, in_url) in [
            ("namespace", &mut metadata.namespace, namespace),
            ("name", &mut metadata.name, name),
        ] {
            if !in_url.is_empty() && given.get_or_insert_with(|| in_url.clone()) != in_url {
                let given = given.as_deref().unwrap_or_default();
                return Err(ApiError::bad_request(format!(
                    "the {field} of the object ({given}) does not match the {field} on the URL ({in_url})"
                )));
            }
        }
        Ok(object)
    }

    /// Refuses, warns of or passes over stray fields, as `fieldValidation` asks.
    fn remark(&self, kind: &str, duplicates: &[String], unknown: &[String]) -> Result<()> {
        let duplicates = duplicates
            .iter()
            .map(|path| format!("duplicate field {path:?}"));
        let unknown = unknown.iter().map(|path| format!("unknown field {path:?}"));
        let remarks = Vec::from_iter(duplicates.chain(unknown).take(MAX_REMARKS));
        match self.query.text("fieldValidation") {
            Some("Strict") if !remarks.is_empty() => {
                return Err(self.misshapen(
                    kind,
                    format!("strict decoding error: {}", remarks.join(", ")),
                ));
            }
            Some("Ignore") => {}
            _ => remarks.into_iter().for_each(|remark| self.warn(remark)),
        }
        Ok(())
    }

    /// The refusal of a body that is no `kind`, or of a patch whose result is none. The second is
    /// a 422, on which `kubectl edit` opens the editor again.
    fn misshapen(&self, kind: &str, why: String) -> ApiError {
        let why = format!("the object cannot be handled as a {kind}: {why}");
        if matches!(self.patch_type, None | Some(PatchType::Apply)) {
            return ApiError::bad_request(why);
        }
        let cause = json!({"reason": "FieldValueInvalid", "field": "patch", "message": why});
        ApiError::unprocessable(why).with_details(json!({"causes": [cause]}))
    }
}
