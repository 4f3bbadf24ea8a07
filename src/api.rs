//! What plugins may use, which must be kept for ever. Each item is chosen by name.
//!
//! Every type in the signature of one of these items is here too. A method or field that is public only for
//! the built-in components is `#[doc(hidden)]`, and no part of the promise, which `docs/plugins.md` states.

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use profpipe_config::{ByteSize, Duration, FileContent, Problem, Secret};
pub use profpipe_pipeline::memory::{Memory, Reservation, Shortage};
pub use profpipe_pipeline::{
    Context, Counter, Declaration, Delivery, Encoded, Exporter, Factory, Failure, Faults, Gauge, ListenAddress, Pass,
    Processor, Receiver, Refusal, Registry, Request, SendError, Sink, Stop,
};
pub use profpipe_transport::{Endpoint, InvalidEndpoint};

/// The data model. A [`Batch`](profile::Batch) is what one source gave for one window; it holds
/// [`Profile`](profile::Profile)s, whose samples are rows across flat arrays. Cloning either copies no table.
pub mod profile {
    pub use profpipe_profile::{
        AddressKind, Attachment, Attributes, Batch, Cadence, Column, Editor, Error, Function, FunctionId, Kind, Label,
        LabelSetId, LabelValue, Line, Link, LinkId, Location, LocationId, Mapping, MappingId, Notes, Origin, Process,
        Profile, ProfileBuilder, Recording, RecordingFormat, Sample, StackId, StringId, Tables, Temporality, Value,
        ValueType, Window,
    };

    /// The pprof format. Reading also takes its legacy formats and folded stacks.
    pub mod pprof {
        pub use profpipe_profile::pprof::{encode, read, write};
    }

    /// Folded stacks, such as `main;parse;read 42`.
    pub mod folded {
        pub use profpipe_profile::folded::encode;
    }
}

/// For a plugin's tests: the [`Contract`](testing::Contract) of all components, and rigs for what is one's own.
pub mod testing {
    pub use profpipe_pipeline::testing::{Contract, ReceiverRig, Rig, Rule, check};
}
