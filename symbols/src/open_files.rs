//! The limit on profpipe's own open files.
//!
//! A command that may need many raises it once, as it starts. Components only read it, and take a share each, so that
//! sockets never run short.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How many descriptors profpipe may have open.
pub fn limit() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX)
}

/// Raises the soft limit, which is often 1024, to the hard one. If that fails, the soft one holds.
pub fn raise_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
