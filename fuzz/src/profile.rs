//! What must hold for every profile that a reader accepts, and second opinions on pprof and OTLP.

use opentelemetry_proto::tonic::profiles::v1development::ProfilesData;
use profpipe_profile::otlp::Decoded;
use profpipe_profile::{Attributes, Batch, Cadence, Origin, Profile, folded, otlp, pprof};
use prost::Message;

use crate::meaning::{Event, Plain, totals};
use crate::reference;

/// The checks spell each sample out, so they pass over a profile that takes more bytes than this in that form.
const MAX_SPELLED_OUT: usize = 2 << 20;

/// Whether the checks can afford it.
pub fn is_small(profile: &Profile) -> bool {
    let tables = profile.tables();
    let length = |id| 32 + tables.string(id).len();
    let labels = |id| tables.labels(id).iter().map(|label| 4 * length(label.key)).sum::<usize>();
    let frame = |id: &_| {
        let (location, lines) = (tables.location(*id), tables.lines(*id));
        let mapping = tables.mapping(location.mapping);
        let functions = lines.iter().map(|line| tables.function(line.function));
        let names = functions.flat_map(|function| [function.name, function.system_name, function.filename]);
        let names = names.chain([mapping.filename, mapping.build_id]).map(length).sum::<usize>();
        names + labels(location.attributes) + labels(mapping.attributes)
    };
    let mut sizes = profile.samples().flat_map(|sample| {
        tables.stack(sample.stack).iter().map(frame).chain([labels(sample.labels) + 8 * profile.columns().len()])
    });
    sizes.try_fold(MAX_SPELLED_OUT, usize::checked_sub).is_some()
}

/// All that a profile says, with no ids, or nothing if it is too large.
pub fn meaning(profile: &Profile) -> Option<impl PartialEq + std::fmt::Debug + use<>> {
    is_small(profile).then(|| Plain::of(profile))
}

/// Checks that writing it in each format and reading that back keeps its stacks and totals, and so does merging.
pub fn check(profile: &Profile) {
    if !is_small(profile) {
        return;
    }
    let (expected, totals) = (rows(profile), totals(profile));

    let back = pprof::decode(&pprof::encode(profile)).unwrap();
    assert_eq!(stacks(rows(&back)), stacks(expected.clone()), "through pprof");

    let batch = Batch::new(Origin::new("", Cadence::Unknown), Attributes::default(), vec![profile.clone()]);
    let decoded = otlp::decode(&otlp::encode(&batch)).unwrap();
    match decoded.first().map(|resource| &resource.profiles[..]) {
        None => assert!(expected.rows.is_empty(), "OTLP lost the profile"),
        Some([back]) => {
            assert_eq!(rows(back).rows, expected.rows, "through OTLP");
            let facts = |it: &Profile| (it.kind.clone(), it.window, it.period, Plain::of(it).columns);
            assert_eq!(facts(back), facts(profile), "through OTLP");
        }
        Some(several) => panic!("OTLP made {} profiles of one", several.len()),
    }

    if let Some(total) = totals.last() {
        let lines = String::from_utf8(folded::encode(profile, totals.len() - 1)).unwrap();
        let counts = lines.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<i64>().unwrap());
        assert_eq!(counts.sum::<i64>(), *total, "as folded stacks");
    }

    let mut merged = profile.clone();
    merged.merge_equal_samples();
    assert_eq!(rows(&merged).rows, expected.rows, "after merging");
}

/// The sum for each distinct sample. Of a mapping only the file counts, since merging looks no further.
fn rows(profile: &Profile) -> Plain {
    let mut plain = Plain::of(profile);
    for (event, _) in &mut plain.rows {
        for frame in &mut event.stack {
            frame.attributes.clear();
            let named = frame.file.take().filter(|file| !file.name.is_empty());
            frame.file = named.map(|file| crate::meaning::File { name: file.name, ..Default::default() });
        }
    }
    plain.summed()
}

/// What is left in pprof, which turns links and some values into text and has no timestamps.
fn stacks(mut plain: Plain) -> Vec<(Event, Vec<i64>)> {
    for (event, _) in &mut plain.rows {
        *event = Event { stack: std::mem::take(&mut event.stack), ..Event::default() };
    }
    plain.summed().rows
}

/// Checks that prost, if it takes `bytes` as pprof, finds in them what `profile` holds, and in what we write of it.
pub fn check_against_prost(bytes: &[u8], profile: &Profile) {
    #[derive(Message)]
    struct PeriodTypes {
        #[prost(message, repeated, tag = "11")]
        all: Vec<reference::ValueType>,
    }
    let Some(mut theirs) = reference::Profile::decode(bytes).ok().filter(|_| is_small(profile)) else { return };
    // Protobuf would merge the parts of a field that repeats. Like google/pprof, we take the last.
    theirs.period_type = PeriodTypes::decode(bytes).unwrap().all.pop();
    let theirs = read_leniently(theirs);

    let mut ours = Plain::of(profile);
    ours.kind = theirs.kind.clone();
    ours.columns.iter_mut().for_each(|column| column.1 = profpipe_profile::Temporality::Delta);
    assert_eq!(ours, theirs);
    let written = reference::Profile::decode(&pprof::encode(profile)[..]).unwrap();
    assert_eq!(read_leniently(written).summed(), theirs.summed(), "as written");
}

/// Settles what the tests' strict reader leaves open.
fn read_leniently(mut profile: reference::Profile) -> Plain {
    profile.duration_nanos = profile.duration_nanos.max(0);
    let nameless = (1..).find(|id| profile.function.iter().all(|function| function.id != *id)).unwrap();
    profile.function.push(reference::Function { id: nameless, ..Default::default() });
    for location in &mut profile.location {
        if profile.mapping.iter().all(|mapping| mapping.id != location.mapping_id) {
            location.mapping_id = 0;
        }
        location.line.iter_mut().filter(|line| line.function_id == 0).for_each(|line| line.function_id = nameless);
    }
    for label in profile.sample.iter_mut().flat_map(|sample| &mut sample.label).filter(|label| label.str != 0) {
        (label.num, label.num_unit) = (None, 0);
    }
    reference::read(&profile)
}

/// The sum of all values in all columns.
pub fn grand_total<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> i128 {
    profiles.into_iter().flat_map(totals).map(i128::from).sum()
}

/// The same for an OTLP request, where a timestamp without a value counts 1.
pub fn grand_total_of_request(request: &ProfilesData) -> i128 {
    let scopes = request.resource_profiles.iter().flat_map(|resource| &resource.scope_profiles);
    let samples = scopes.flat_map(|scope| &scope.profiles).flat_map(|profile| &profile.samples);
    let totals = samples.map(|sample| match sample.values.len() {
        0 => sample.timestamps_unix_nano.len() as i128,
        _ => sample.values.iter().copied().map(i128::from).sum(),
    });
    totals.sum()
}

/// Checks each profile of an OTLP request, and that a relay sends on what both prost and we find the total in.
pub fn check_request(resources: Vec<Decoded>, total: i128) {
    let mut batches: Vec<_> = resources.into_iter().map(Decoded::into_batch).collect();
    let profiles = || batches.iter().flat_map(|batch| &batch.profiles);
    assert_eq!(grand_total(profiles()), total, "as read");
    profiles().for_each(check);
    if !profiles().all(is_small) {
        return;
    }
    for batch in &mut batches {
        batch.envelope = otlp::outgoing_envelope(batch, true);
    }
    let relayed = otlp::encode_all(&batches);
    assert_eq!(grand_total_of_request(&ProfilesData::decode(&relayed[..]).unwrap()), total, "as relayed");
    let back = otlp::decode(&relayed).unwrap();
    assert_eq!(grand_total(back.iter().flat_map(|resource| &resource.profiles)), total, "at the next hop");
}
