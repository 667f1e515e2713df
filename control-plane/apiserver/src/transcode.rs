//! Turns a finished JSON reply into YAML, or compresses it, for a client that asks.

use std::io::Write;

use axum::body::{Body, HttpBody};
use flate2::{Compression, write::GzEncoder};
use http::{HeaderMap, HeaderValue, header};
use http_body_util::BodyExt;
use serde_json::Value;

use crate::{
    call::lossy,
    error::{ApiError, Result},
    limits::MIN_GZIP_BYTES,
    output::Response,
};

const YAML: &str = "application/yaml";

/// What a client has asked for.
#[derive(Clone, Copy)]
pub struct Wishes {
    yaml: bool,
    gzip: bool,
}

impl Wishes {
    pub fn of(headers: &HeaderMap) -> Self {
        let header = |name| headers.get(name).map(lossy).unwrap_or_default();
        let (types, encodings) = (header(header::ACCEPT), header(header::ACCEPT_ENCODING));
        let mut types = types
            .split(',')
            .filter_map(|offer| offer.split(';').next())
            .map(str::trim);
        Self {
            yaml: types.find(|offer| [YAML, "application/json", "*/*"].contains(offer))
                == Some(YAML),
            gzip: encodings.split(',').any(|offer| offer.trim() == "gzip"),
        }
    }

    /// A stream, such as a watch, is left as it is.
    pub async fn grant(self, response: Response) -> Result<Response> {
        let is_json = response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|own| own == "application/json");
        let size = response.body().size_hint().exact().filter(|_| is_json);
        let (yaml, gzip) = (
            self.yaml && size.is_some(),
            self.gzip && size >= Some(MIN_GZIP_BYTES),
        );
        if !yaml && !gzip {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        let mut bytes = body.collect().await.map_err(ApiError::internal)?.to_bytes();
        if yaml {
            let value: Value = serde_json::from_slice(&bytes)?;
            bytes = serde_saphyr::to_string(&value)
                .map_err(ApiError::internal)?
                .into();
            head.headers
                .insert(header::CONTENT_TYPE, HeaderValue::from_static(YAML));
        }
        if gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            bytes = encoder
                .write_all(&bytes)
                .and_then(|()| encoder.finish())
                .map_err(ApiError::internal)?
                .into();
            head.headers
                .insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            head.headers
                .insert(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        }
        Ok(Response::from_parts(head, Body::from(bytes)))
    }
}
