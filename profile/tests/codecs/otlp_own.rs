//! What the OTLP writer sends, and that another profpipe reads it back.

use std::collections::BTreeSet;

use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesPartialSuccess, ExportProfilesServiceRequest, ExportProfilesServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::profiles::v1development as proto;
use profpipe_profile::Temporality::{Cumulative, Delta, Gauge};
use profpipe_profile::{Attributes, Batch, Cadence, Kind, Origin, Process, Profile, Value, Window, otlp};
use proptest::prelude::*;
use prost::Message;

use crate::generate::{self, SECOND, START};
use crate::meaning::{Datum, Event, File, Frame, Plain, text};

pub(crate) fn batch(profiles: Vec<Profile>) -> Batch {
    Batch::new(Origin::new("test", Cadence::Unknown), Attributes::from_iter([("service.name", "checkout")]), profiles)
}

fn sent(plain: &Plain) -> (proto::ScopeProfiles, proto::ProfilesDictionary) {
    let mut request = ExportProfilesServiceRequest::decode(&otlp::encode(&batch(vec![plain.build()]))[..]).unwrap();
    (request.resource_profiles.remove(0).scope_profiles.remove(0), request.dictionary.unwrap())
}

/// Checks the protocol's rules for the dictionary, and what Parca and Pyroscope ask beyond them.
pub(crate) fn assert_well_formed(bytes: &[u8]) {
    let request = ExportProfilesServiceRequest::decode(bytes).unwrap();
    let Some(dictionary) = &request.dictionary else { return assert!(bytes.is_empty()) };
    let [mut strings, mut attributes, mut stacks, mut links] = [(); 4].map(|()| vec![0]);
    let mut use_attributes = |indices: &[i32]| {
        let keys = indices.iter().map(|index| dictionary.attribute_table[*index as usize].key_strindex);
        assert_eq!(keys.collect::<BTreeSet<_>>().len(), indices.len(), "a key repeats");
        attributes.extend(indices);
    };
    for scope in request.resource_profiles.iter().flat_map(|resource| &resource.scope_profiles) {
        assert!(scope.scope.is_some() && !scope.profiles.is_empty());
        for profile in &scope.profiles {
            assert!(!profile.samples.is_empty() && profile.period >= 0);
            let types = [profile.sample_type, profile.period_type].map(Option::unwrap);
            strings.extend(types.iter().flat_map(|ty| [ty.type_strindex, ty.unit_strindex]));
            use_attributes(&profile.attribute_indices);
            let window = profile.time_unix_nano..profile.time_unix_nano + profile.duration_nano;
            for sample in &profile.samples {
                assert!(sample.timestamps_unix_nano.iter().all(|time| window.contains(time)));
                let shape = (sample.values.len(), sample.timestamps_unix_nano.len());
                assert!(matches!(shape, (1, 0) | (0, 1..)) || (shape.0 == shape.1 && shape.0 > 0));
                use_attributes(&sample.attribute_indices);
                stacks.push(sample.stack_index);
                links.push(sample.link_index);
            }
        }
    }
    dictionary.location_table.iter().for_each(|location| use_attributes(&location.attribute_indices));
    dictionary.mapping_table.iter().for_each(|mapping| use_attributes(&mapping.attribute_indices));
    assert!(dictionary.attribute_table[1..].iter().all(|entry| entry.value.as_ref().unwrap().value.is_some()));
    strings.extend(dictionary.attribute_table.iter().flat_map(|entry| [entry.key_strindex, entry.unit_strindex]));
    strings.extend(dictionary.mapping_table.iter().map(|mapping| mapping.filename_strindex));
    let functions = dictionary.function_table.iter();
    strings.extend(functions.flat_map(|f| [f.name_strindex, f.system_name_strindex, f.filename_strindex]));
    let locations = dictionary.location_table.iter();

    assert_tidy(&dictionary.string_table, strings);
    assert_tidy(&dictionary.attribute_table, attributes);
    assert_tidy(&dictionary.stack_table, stacks);
    assert_tidy(&dictionary.link_table, links);
    assert_tidy(&dictionary.location_table, dictionary.stack_table.iter().flat_map(|s| s.location_indices.clone()));
    assert_tidy(&dictionary.mapping_table, locations.clone().map(|location| location.mapping_index));
    assert_tidy(&dictionary.function_table, locations.flat_map(|l| &l.lines).map(|line| line.function_index));
}

fn assert_tidy<T: Message>(table: &[T], used: impl IntoIterator<Item = i32>) {
    let name = std::any::type_name::<T>();
    assert_eq!(table[0].encoded_len(), 0, "entry 0 of {name} is not empty");
    assert_eq!(table.iter().map(T::encode_to_vec).collect::<BTreeSet<_>>().len(), table.len(), "a {name} repeats");
    let used: BTreeSet<i32> = used.into_iter().chain([0]).collect();
    assert!(used.into_iter().eq(0..table.len() as i32), "a {name} is unused or missing");
}

proptest! {
    #![proptest_config(generate::seeded())]

    #[test]
    fn a_batch_comes_back_with_its_meaning(
        plains in prop::collection::vec(generate::profile(), 1..4),
        process in any::<Option<(u32, u64)>>(),
    ) {
        let mut batch = batch(plains.iter().map(Plain::build).collect());
        batch.process = process.map(|(pid, start_time)| Process { pid, start_time });
        let bytes = otlp::encode(&batch);
        assert_well_formed(&bytes);

        let meaning = |plain: Plain| plain.without_build_id_kinds().summed();
        let has_values = |plain: &Plain| plain.rows.iter().flat_map(|row| &row.1).any(|value| *value != 0);
        let expected: Vec<_> = plains.into_iter().filter(has_values).map(meaning).collect();
        let decoded = otlp::decode(&bytes).unwrap();
        prop_assert_eq!(decoded.len(), usize::from(!expected.is_empty()));
        for resource in decoded {
            prop_assert_eq!(&resource.profiles.iter().map(Plain::of).map(meaning).collect::<Vec<_>>(), &expected);
            prop_assert_eq!((&resource.resource, resource.process), (&*batch.resource, batch.process));
        }
    }
}

#[test]
fn resource_attributes_keep_their_types() {
    let nested = Value::Map(Attributes::from_iter([("list", Value::List(vec![Value::Bool(true), "b".into()]))]));
    let values = [("a", Value::Int(-1)), ("b", Value::Float(0.5)), ("c", Value::Bytes(vec![0, 255])), ("d", nested)];
    let mut batch = batch(vec![Plain::new(&[("cpu", Delta)], vec![(Event::of(&["f"]), vec![1])]).build()]);
    batch.resource = Attributes::from_iter(values).into();
    assert_eq!(otlp::decode(&otlp::encode(&batch)).unwrap()[0].resource, *batch.resource);
}

fn heap(values: [i64; 3]) -> Plain {
    let columns = [("alloc_space", Delta), ("total", Cumulative), ("inuse_space", Gauge)];
    Plain {
        kind: Kind::Heap,
        window: Window { start_nanos: START, duration_nanos: 15 * SECOND },
        ..Plain::new(&columns, vec![(Event::of(&["f"]), values.to_vec())])
    }
}

#[test]
fn only_a_delta_has_a_duration_and_the_default_column_comes_first() {
    let (scope, dictionary) = sent(&heap([1, 2, 3]));
    let profiles = scope.profiles.iter().map(|profile| {
        let name = dictionary.string_table[profile.sample_type.unwrap().type_strindex as usize].as_str();
        (name, profile.time_unix_nano as i64, profile.duration_nano as i64)
    });
    let end = START + 15 * SECOND;
    assert!(profiles.eq([("inuse_space", end, 0), ("alloc_space", START, 15 * SECOND), ("total", end, 0)]));
    let [order] = &scope.scope.unwrap().attributes[..] else { panic!("expected one attribute") };
    assert_eq!(order.key, "pprof.scope.sample_type_order");
    let Some(Any::ArrayValue(list)) = order.value.clone().unwrap().value else { panic!("expected a list") };
    assert!(list.values.into_iter().map(|value| value.value.unwrap()).eq([2, 0, 1].map(Any::IntValue)));
}

#[test]
fn a_column_of_zeros_is_not_written_and_nothing_of_ours_can_become_a_label() {
    let (scope, dictionary) = sent(&heap([0, 0, 3]));
    let [profile] = &scope.profiles[..] else { panic!("expected one profile") };
    assert_eq!(scope.scope.unwrap().attributes, []);
    let values = profile.attribute_indices.iter().map(|index| &dictionary.attribute_table[*index as usize].value);
    let values: Vec<_> = values.map(|value| value.clone().unwrap().value.unwrap()).collect();
    assert!(matches!(values[..], [Any::KvlistValue(_), Any::IntValue(2)]), "{values:?}");
    assert_eq!(otlp::encode(&batch(vec![heap([0; 3]).build()])), b"");
}

#[test]
fn scopes_have_the_names_that_parca_shows() {
    let names = ["cpu", "heap", "mutex", "block", "goroutine", "threadcreate"]
        .map(|kind| sent(&Plain { kind: Kind::named(kind), ..heap([1; 3]) }).0.scope.unwrap().name);
    assert_eq!(names, ["process_cpu", "memory", "mutex", "block", "goroutine", "threadcreate"]);
}

#[test]
fn rows_of_one_identity_are_one_sample() {
    let shape = |rows: &[(i64, i64)]| {
        let rows = rows.iter().map(|&(time, value)| (Event { time, ..Event::of(&["f"]) }, vec![value]));
        let (scope, _) = sent(&Plain::new(&[("samples", Delta)], rows.collect()));
        let [sample] = &scope.profiles[0].samples[..] else { panic!("expected one sample") };
        (sample.values.clone(), sample.timestamps_unix_nano.clone())
    };
    assert_eq!(shape(&[(0, 2), (0, 3)]), (vec![5], vec![]));
    assert_eq!(shape(&[(10, 2), (15, 0), (20, 1)]), (vec![2, 1], vec![10, 20]));
    assert_eq!(shape(&[(10, 1), (20, 1)]), (vec![], vec![10, 20]));
}

#[test]
fn a_label_named_like_our_list_of_timestamps_stays_a_label() {
    const KEY: &str = "profpipe.sample.events";
    let number = |value| (KEY.to_owned(), Datum::Int(value, String::new()));
    // The last would read as a value of 7 at the time 5.
    for labels in [vec![text(KEY, "a")], vec![number(5)], vec![text(KEY, "a"), number(5)], vec![number(5), number(7)]] {
        for (temporality, time) in [(Delta, 0), (Delta, START), (Gauge, 0), (Gauge, START)] {
            let event = Event { labels: labels.clone(), time, ..Event::of(&["f"]) };
            let plain = Plain::new(&[("objects", temporality)], vec![(event, vec![7])]);
            let back = otlp::decode(&otlp::encode(&batch(vec![plain.build()]))).unwrap();
            assert_eq!(Plain::of(&back[0].profiles[0]).rows, plain.rows, "{temporality:?} at {time}");
        }
    }
}

#[test]
fn attributes_follow_the_conventions() {
    let frame = |build_id: &str, has| {
        let file = File { name: "bin".to_owned(), build_id: build_id.to_owned(), has, ..File::default() };
        Frame { file: Some(file), is_folded: true, ..Frame::at(1, &[]) }
    };
    let event = Event {
        stack: vec![frame("0a1b", [true; 4]), frame("x/y", [false; 4])],
        labels: vec![text("tenant", "a"), ("bytes".to_owned(), Datum::Int(64, "B".to_owned()))],
        ..Event::default()
    };
    let mut plain = Plain::new(&[("cpu", Delta)], vec![(event, vec![1])]);
    [plain.notes.drop_frames, plain.notes.keep_frames, plain.notes.doc_url] = ["d", "k", "u"].map(str::to_owned);
    let (_, dictionary) = sent(&plain);
    let found = dictionary.attribute_table[1..].iter().map(|entry| {
        let [key, unit] = [entry.key_strindex, entry.unit_strindex].map(|at| &dictionary.string_table[at as usize]);
        format!("{key} {:?}{unit}", entry.value.clone().unwrap().value.unwrap())
    });
    let expected = [
        "bytes IntValue(64)B",
        "pprof.location.is_folded BoolValue(true)",
        "pprof.mapping.has_filenames BoolValue(true)",
        "pprof.mapping.has_functions BoolValue(true)",
        "pprof.mapping.has_inline_frames BoolValue(true)",
        "pprof.mapping.has_line_numbers BoolValue(true)",
        r#"pprof.profile.doc_url StringValue("u")"#,
        r#"pprof.profile.drop_frames StringValue("d")"#,
        r#"pprof.profile.keep_frames StringValue("k")"#,
        r#"process.executable.build_id.gnu StringValue("0a1b")"#,
        r#"process.executable.build_id.go StringValue("x/y")"#,
        r#"tenant StringValue("a")"#,
    ];
    let found: BTreeSet<_> = found.filter(|line| !line.starts_with("profpipe.")).collect();
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn a_reply_is_partial_only_if_it_says_something() {
    let reply = |rejected_profiles, message: &str| {
        let partial = ExportProfilesPartialSuccess { rejected_profiles, error_message: message.to_owned() };
        otlp::read_response(&ExportProfilesServiceResponse { partial_success: Some(partial) }.encode_to_vec())
            .map(|partial| (partial.rejected_profiles, partial.message))
    };
    assert_eq!(reply(2, "too old"), Some((2, "too old".to_owned())));
    assert_eq!(reply(0, "deprecated"), Some((0, "deprecated".to_owned())));
    assert_eq!(reply(0, ""), None);
    assert_eq!([b"".as_slice(), b"OK"].map(otlp::read_response), [None, None]);
}
