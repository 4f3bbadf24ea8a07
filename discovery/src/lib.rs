//! Finds what to profile: targets listed in files or by an HTTP service, and Kubernetes pods.

mod files;
mod http;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
mod list;
mod sharding;
mod update;

pub use files::{FileWatch, matches};
pub use http::{HttpConfig, HttpWatch};
pub use list::{TargetList, Texts};
pub use sharding::Sharding;
pub use update::{Fault, Labels, Reading, Update};
