//! OpenShift's Route.
