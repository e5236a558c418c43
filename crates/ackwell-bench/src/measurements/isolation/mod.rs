//! Workloads in which one message, key, type or partition could stall the others.
//!
//! Each wait has a timeout, and gives an infinite duration when it expires.

pub mod crashes;
pub(super) mod fixture;
pub mod neighbours;
pub mod partitions;
pub mod rates;
