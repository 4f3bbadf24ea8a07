//! Delivery to one backend: the queue, retries, and the accounts.
//!
//! `backlog` decides, and is a plain state machine; `queue` guards it; `worker` runs it; `attempt` makes
//! one try; `ledger` counts.

mod attempt;
mod backlog;
pub(crate) mod cargo;
pub(crate) mod ledger;
pub(crate) mod queue;
mod retries;
pub(crate) mod settings;
pub(crate) mod status;
mod worker;
