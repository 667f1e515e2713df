//! Services, DNS and ingress.

use std::{convert::Infallible, sync::Arc};

use crate::{Agent, Error};

pub async fn serve(_: &Arc<Agent>) -> Result<Infallible, Error> {
    std::future::pending().await
}
