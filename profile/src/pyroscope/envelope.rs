//! The keys of a batch's envelope, if a Pyroscope client pushed it. All values are text.

/// The `__name__` of all the batch's profiles: as it was pushed, or as the server's `/ingest` would have chosen it.
/// Their sample types and period type are then those that the server would have stored.
pub const NAME: &str = "pyroscope.name";

/// The label `__session_id__`. It is new with each start of a process, so it is kept out of the resource.
pub const SESSION_ID: &str = "pyroscope.session_id";

/// The `spyName`, if `/ingest` would have put file names before the profile's function names for it.
pub(crate) const SCRIPTING_SPY: &str = "pyroscope.scripting_spy";

/// For a recording: its `/ingest` query as it was sent, still percent-encoded, without `name`.
/// That parameter is the resource, which processors may change.
pub const QUERY: &str = "pyroscope.query";

/// For a recording whose `name` had a label `service_name`: the application before the braces.
/// Without this key, the application was the service's name.
pub const APP: &str = "pyroscope.app";

/// Followed by an attribute's key: the label that it was pushed as.
pub(crate) const LABEL_PREFIX: &str = "pyroscope.label.";
