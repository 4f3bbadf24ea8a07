//! profpipe's configuration language: expansion, merging and errors with positions.
//!
//! [`load`] parses and merges [`Source`]s and expands their references into a tree of [`Node`]s.
//! The host walks that tree and deserializes each component's node into the component's own type;
//! this crate knows none of them. Every [`Error`] names its place, and shows no secret.
//!
//! ```
//! use profpipe_config::{Duration, Environment, Source, load};
//!
//! #[derive(Debug, serde::Deserialize)]
//! #[serde(deny_unknown_fields)]
//! struct Settings {
//!     interval: Duration,
//! }
//!
//! let env = Environment::system().with_var("INTERVAL", "1m30s");
//! let root = load(&[Source::new("a.yaml", "interval: ${env:INTERVAL}")], &[], &env)?;
//! assert_eq!(root.deserialize::<Settings>()?.interval, Duration::from_secs(90));
//!
//! let root = load(&[Source::new("a.yaml", "intervall: 15s")], &[], &env)?;
//! assert_eq!(
//!     root.deserialize::<Settings>().unwrap_err().to_string(),
//!     "a.yaml:1:1: intervall: unknown key; did you mean `interval`?",
//! );
//! # Ok::<(), profpipe_config::Error>(())
//! ```

mod de;
mod environment;
mod error;
mod expand;
pub mod limits;
mod load;
mod node;
mod problem;
mod redact;
pub mod relabel;
mod source;
mod suggest;
mod value;
mod yaml;

pub use environment::{Environment, Snapshot};
pub use error::Error;
pub use limits::MAX_FILE_SIZE;
pub use load::{hash, load, parse_literal};
pub use node::Node;
pub use problem::Problem;
pub use source::Source;
pub use suggest::nearest;
pub use value::{ByteSize, Duration, FileContent, Secret};
