//! What is measured of our cluster alone.

mod agents;
pub mod audience;
pub mod churn;
pub mod degraded;
pub mod growth;
pub mod pods;
pub mod strain;
