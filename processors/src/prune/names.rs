//! Regular expressions over whole function names.

use profpipe_config::limits::regex;
use regex::Regex;

/// What `leaf_frames` is by default: the code between a program's request for memory, or its wait, and the profiler.
pub(super) const RUNTIME_AND_ALLOCATORS: &[&str] = &[
    r"runtime\..*|(internal/runtime|runtime/internal)/.*",
    // C's entry points, under the prefixes of glibc, tcmalloc, jemalloc and mimalloc.
    r"(__GI_)?(__libc_|__|tc_|_rjem_|_rjem_je_|je_|mi_)?((m|c|re|v|pv|z)alloc|reallocarray|(posix_)?memalign|aligned_alloc|[mrx]allocx)",
    r"operator new(\[\])?|(std::__|__gnu_cxx::)new_allocator<.*>::allocate|std::allocator(_traits)?<.*>::allocate",
    r"tc_new.*|tcmalloc::.*|(\(anonymous namespace\)::)?(do_malloc|do_memalign|cpp_alloc|DoSampledAllocation).*|MallocHook::.*",
    r"(_rjem_)?(je_)?(prof_(backtrace(_impl)?|tctx_create|alloc_prep)|imalloc(_body|_fastpath)?|malloc_default)|(fallback_impl|newImpl)<(true|false)>",
    r"(__rustc(\[[0-9a-f]+\])?::)?__(rust|rdl|rg)_(alloc|alloc_zeroed|realloc)|<?alloc::(alloc|raw_vec)::.*|<.* as core::alloc::(global::GlobalAlloc|Allocator)>::.*",
];

/// Distributions strip these libraries, so their inner frames are known only by their file.
pub(super) fn is_allocator_library(path: &str) -> bool {
    let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
    ["libtcmalloc", "libjemalloc", "libmimalloc"].iter().any(|start| name.starts_with(start))
}

/// Matches a name if one of its expressions matches all of it.
#[derive(Clone, Default)]
pub(super) struct Names(Option<Regex>);

impl Names {
    /// The error is one line, which says what is wrong.
    pub(super) fn new(patterns: &[impl AsRef<str>]) -> Result<Self, String> {
        // Together first, so that the limits on one expression bound the work on the list.
        let groups: Vec<_> = patterns.iter().map(|pattern| format!("(?:{})", pattern.as_ref())).collect();
        let whole = (!groups.is_empty()).then(|| regex(&format!("^(?:{})$", groups.join("|")))).transpose()?;
        // Also alone, since `a)|(b` is valid between parentheses, and would escape the anchors.
        patterns.iter().try_for_each(|pattern| regex(pattern.as_ref()).map(drop))?;
        Ok(Self(whole))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_some_and(|regex| regex.is_match(name))
    }
}

/// The name as pprof's rules see it: without PowerPC's leading dot, and without its parameters.
pub(super) fn simplified(name: &str) -> &str {
    let name = name.strip_prefix('.').unwrap_or(name);
    let starts_parameters = |at: &usize| {
        let (before, from) = name.split_at(*at);
        !(from.starts_with("(anonymous namespace)") || (from.starts_with("()") && before.ends_with("operator")))
    };
    name.match_indices('(').map(|(at, _)| at).find(starts_parameters).map_or(name, |at| &name[..at])
}
