//! Gives a new claim or Ingress that names no class the default one, and warns of a class that
//! does not exist. A manifest written for another cluster often names one.

use k8s_openapi::api::{
    core::v1::PersistentVolumeClaim,
    networking::v1::{Ingress, IngressClass},
};
use kube::ResourceExt;
use quorumpi_api::{
    service::{self, CLASS_ANNOTATION},
    volume,
};

use super::stored;
use crate::{
    call::Call,
    error::Result,
    kinds::{INGRESS_CLASSES, STORAGE_CLASSES},
    object::Object,
};

const DEFAULT_INGRESS_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";

pub fn complete_claim(call: &Call, mut claim: PersistentVolumeClaim) -> Result<Object> {
    let classes = stored(call, &STORAGE_CLASSES)?;
    let class = &mut claim.spec.get_or_insert_default().storage_class_name;
    if class.is_none() {
        *class = volume::default_class(&classes).map(ResourceExt::name_any);
    }
    if let Some(name) = class.as_ref().filter(|name| !name.is_empty())
        && classes.iter().all(|known| known.name_any() != *name)
    {
        call.warn(format!(
            "spec.storageClassName: there is no StorageClass {name:?}, so the claim waits for a \
             PersistentVolume that names it; leave the field out for the default class"
        ));
    }
    Object::from_typed(&claim)
}

pub fn complete_ingress(call: &Call, mut ingress: Ingress) -> Result<Object> {
    let classes: Vec<IngressClass> = stored(call, &INGRESS_CLASSES)?;
    match service::class_of(&ingress) {
        Some(name) if classes.iter().all(|known| known.name_any() != name) => call.warn(format!(
            "spec.ingressClassName or {CLASS_ANNOTATION}: there is no IngressClass {name:?}, so \
             nothing serves this Ingress; leave it out for the default class"
        )),
        Some(_) => {}
        None => {
            let defaults = classes.iter().filter(|class| {
                let mark = class.annotations().get(DEFAULT_INGRESS_CLASS);
                mark.is_some_and(|mark| mark == "true")
            });
            let newest = defaults.max_by_key(|class| class.creation_timestamp());
            ingress.spec.get_or_insert_default().ingress_class_name =
                newest.map(ResourceExt::name_any);
        }
    }
    Object::from_typed(&ingress)
}
