//! The variables that name Services, such as `KUBERNETES_SERVICE_HOST`.
//!
//! They are older than cluster DNS, and know only the Services that existed when the container
//! started. Client libraries still find the API through them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, Service, ServicePort};
use kube::ResourceExt;
use quorumpi_api::service::{API_ADDRESS, API_SERVICE_PORT};

/// Those of the API, and of the Services in the pod's namespace unless it has declined them.
pub fn of(pod: &Pod, services: &[Arc<Service>]) -> Vec<(String, String)> {
    let https = ServicePort {
        name: Some("https".into()),
        port: API_SERVICE_PORT.into(),
        ..ServicePort::default()
    };
    let mut all = variables("kubernetes", &API_ADDRESS.to_string(), &[https]);
    let wants = pod.spec.as_ref().and_then(|spec| spec.enable_service_links) != Some(false);
    for service in services
        .iter()
        .filter(|service| wants && service.metadata.namespace == pod.metadata.namespace)
    {
        if let Some(spec) = &service.spec
            && let Some(address) = spec.cluster_ip.as_deref().filter(|it| *it != "None")
        {
            all.extend(variables(
                &service.name_any(),
                address,
                spec.ports.as_deref().unwrap_or_default(),
            ));
        }
    }
    all
}

fn variables(service: &str, address: &str, ports: &[ServicePort]) -> Vec<(String, String)> {
    let mut all = vec![("SERVICE_HOST".into(), address.to_owned())];
    for (index, port) in ports.iter().enumerate() {
        let (number, protocol) = (
            port.port,
            port.protocol.as_deref().unwrap_or("TCP").to_lowercase(),
        );
        let (url, stem) = (
            format!("{protocol}://{address}:{number}"),
            format!("PORT_{number}_{protocol}"),
        );
        if index == 0 {
            all.extend([
                ("SERVICE_PORT".into(), number.to_string()),
                ("PORT".into(), url.clone()),
            ]);
        }
        all.extend(
            port.name
                .iter()
                .map(|name| (format!("SERVICE_PORT_{name}"), number.to_string())),
        );
        all.extend([
            (format!("{stem}_PROTO"), protocol),
            (format!("{stem}_PORT"), number.to_string()),
            (format!("{stem}_ADDR"), address.into()),
            (stem, url),
        ]);
    }
    let full = |name| format!("{service}_{name}").to_uppercase().replace('-', "_");
    all.into_iter()
        .map(|(name, value)| (full(name), value))
        .collect()
}
