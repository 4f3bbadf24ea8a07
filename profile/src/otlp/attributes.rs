//! Labels and mappings as OTLP attributes, and back. Nothing here knows of a dictionary's indices.
//!
//! Keys are unique among OTLP attributes, so the labels of one key become one list. An attribute has
//! one unit: a number in the list that has another becomes the map `{value, unit}`.

use super::names;
use crate::{AddressKind, Attributes, Label, LabelSetId, LabelValue, Mapping, ProfileBuilder, Tables, Value};

/// An attribute with its strings in place.
#[derive(Clone, Debug)]
pub(super) struct Attribute {
    pub(super) key: String,
    pub(super) value: Value,
    pub(super) unit: String,
}

impl Attribute {
    pub(super) fn new(key: &str, value: impl Into<Value>) -> Self {
        Self { key: key.to_owned(), value: value.into(), unit: String::new() }
    }

    /// About what it takes as labels.
    pub(super) fn bytes(&self) -> usize {
        let labels = if let Value::List(elements) = &self.value { elements.len() } else { 1 };
        self.key.len() + self.unit.len() + self.value.to_string().len() + labels * size_of::<Label>()
    }

    /// The attribute for all labels of one key, of which there is at least one.
    pub(super) fn of_labels(tables: &Tables, labels: &[Label]) -> Self {
        let unit = labels.iter().find_map(|label| unit_of(tables, label)).unwrap_or_default();
        let key = tables.string(labels[0].key);
        let element = |label: &Label| match unit_of(tables, label) {
            // Under that key, a list of bare numbers is our own list of timestamps.
            Some(own) if own != unit || key == names::EVENTS => {
                Value::Map([("value", value_of(tables, label)), ("unit", own.into())].into_iter().collect())
            }
            _ => value_of(tables, label),
        };
        let value = match labels {
            [only] => element(only),
            several => Value::List(several.iter().map(element).collect()),
        };
        Self { key: key.to_owned(), value, unit: unit.to_owned() }
    }

    /// One label, or one per element of a list. A value that no label can hold becomes text.
    pub(super) fn to_labels(&self, builder: &mut ProfileBuilder) -> Vec<Label> {
        let [key, shared_unit] = [&self.key, &self.unit].map(|text| builder.string(text));
        let elements = match &self.value {
            Value::List(elements) => elements.as_slice(),
            only => std::slice::from_ref(only),
        };
        let labels = elements.iter().map(|element| {
            let (value, unit) = match number_with_unit(element) {
                Some((number, unit)) => (number, builder.string(unit)),
                None => (element, shared_unit),
            };
            let value = match value {
                Value::Text(text) => LabelValue::Text(builder.string(text)),
                Value::Int(value) => LabelValue::Int { value: *value, unit },
                Value::Bool(truth) => LabelValue::Bool(*truth),
                Value::Float(number) => LabelValue::Float { bits: number.to_bits(), unit },
                other => LabelValue::Text(builder.string(&other.to_string())),
            };
            Label { key, value }
        });
        labels.collect()
    }
}

/// The labels of a set, those of one key at a time. They are put in order in `sorted`.
pub(super) fn by_key<'a>(
    tables: &'a Tables,
    id: LabelSetId,
    sorted: &'a mut Vec<Label>,
) -> impl Iterator<Item = &'a [Label]> {
    let key = |label: &Label| tables.string(label.key);
    tables.labels(id).clone_into(sorted);
    sorted.sort_by_key(key);
    sorted.chunk_by(move |a, b| key(a) == key(b))
}

pub(super) fn value_of(tables: &Tables, label: &Label) -> Value {
    match label.value {
        LabelValue::Text(text) => tables.string(text).into(),
        LabelValue::Int { value, .. } => Value::Int(value),
        LabelValue::Bool(truth) => Value::Bool(truth),
        LabelValue::Float { bits, .. } => Value::Float(f64::from_bits(bits)),
    }
}

pub(super) fn unit_of<'a>(tables: &'a Tables, label: &Label) -> Option<&'a str> {
    match label.value {
        LabelValue::Int { unit, .. } | LabelValue::Float { unit, .. } => Some(tables.string(unit)),
        LabelValue::Text(_) | LabelValue::Bool(_) => None,
    }
}

fn number_with_unit(value: &Value) -> Option<(&Value, &str)> {
    let Value::Map(map) = value else { return None };
    match (map.get("value")?, map.get("unit")?, map.iter().count()) {
        (number @ (Value::Int(_) | Value::Float(_)), Value::Text(unit), 2) => Some((number, unit)),
        _ => None,
    }
}

/// Removes an attribute, and returns its value.
pub(super) fn take(attributes: &mut Vec<Attribute>, key: &str) -> Option<Value> {
    let position = attributes.iter().position(|attribute| attribute.key == key)?;
    Some(attributes.remove(position).value)
}

pub(super) fn take_flag(attributes: &mut Vec<Attribute>, key: &str) -> bool {
    take(attributes, key) == Some(Value::Bool(true))
}

/// Adds labels in an order that depends only on their keys, so that equal sets get one id.
pub(super) fn add_label_set(builder: &mut ProfileBuilder, labels: &mut [Label]) -> LabelSetId {
    labels.sort_by_key(|label| label.key);
    builder.label_set(labels)
}

pub(super) fn add_attributes(builder: &mut ProfileBuilder, attributes: &[Attribute]) -> LabelSetId {
    let mut labels: Vec<Label> = attributes.iter().flat_map(|attribute| attribute.to_labels(builder)).collect();
    add_label_set(builder, &mut labels)
}

/// A mapping as OTLP has it, with its strings and attributes in place.
#[derive(Clone, Debug)]
pub(super) struct PlainMapping {
    pub(super) start: u64,
    pub(super) limit: u64,
    pub(super) file_offset: u64,
    pub(super) filename: String,
    pub(super) attributes: Vec<Attribute>,
}

impl PlainMapping {
    pub(super) fn of(tables: &Tables, mapping: &Mapping) -> Self {
        let mut attributes: Vec<_> = by_key(tables, mapping.attributes, &mut Vec::new())
            .map(|labels| Attribute::of_labels(tables, labels))
            .collect();
        let build_id = tables.string(mapping.build_id);
        if !build_id.is_empty() {
            let is_named = attributes.iter().any(|attribute| text(attribute) == Some(build_id));
            let key = build_id_key(build_id).filter(|key| attributes.iter().all(|attribute| attribute.key != *key));
            attributes.extend(key.filter(|_| !is_named).map(|key| Attribute::new(key, build_id)));
            if preferred_build_id(&attributes) != Some(build_id) {
                attributes.push(Attribute::new(names::OTHER_BUILD_ID, build_id));
            }
        }
        if mapping.address_kind != assumed_address_kind(&attributes) || mapping.address_kind != AddressKind::Process {
            attributes.push(Attribute::new(names::ADDRESS_KIND, address_kind_name(mapping.address_kind)));
        }
        let flags = [
            (names::HAS_FUNCTIONS, mapping.has_functions),
            (names::HAS_FILENAMES, mapping.has_filenames),
            (names::HAS_LINE_NUMBERS, mapping.has_line_numbers),
            (names::HAS_INLINE_FRAMES, mapping.has_inline_frames),
        ];
        attributes.extend(flags.iter().filter(|flag| flag.1).map(|flag| Attribute::new(flag.0, Value::Bool(true))));
        attributes.sort_by(|a, b| a.key.cmp(&b.key));
        let filename = tables.string(mapping.filename).to_owned();
        Self { start: mapping.start, limit: mapping.limit, file_offset: mapping.file_offset, filename, attributes }
    }

    pub(super) fn into_mapping(self, builder: &mut ProfileBuilder) -> Mapping {
        let mut attributes = self.attributes;
        let build_id = builder.string(preferred_build_id(&attributes).unwrap_or_default());
        take(&mut attributes, names::OTHER_BUILD_ID);
        let stated = take(&mut attributes, names::ADDRESS_KIND);
        let address_kind = [AddressKind::Process, AddressKind::FileOffset, AddressKind::Elf]
            .into_iter()
            .find(|kind| stated == Some(address_kind_name(*kind).into()))
            .unwrap_or_else(|| assumed_address_kind(&attributes));
        Mapping {
            start: self.start,
            limit: self.limit,
            file_offset: self.file_offset,
            filename: builder.string(&self.filename),
            build_id,
            address_kind,
            has_functions: take_flag(&mut attributes, names::HAS_FUNCTIONS),
            has_filenames: take_flag(&mut attributes, names::HAS_FILENAMES),
            has_line_numbers: take_flag(&mut attributes, names::HAS_LINE_NUMBERS),
            has_inline_frames: take_flag(&mut attributes, names::HAS_INLINE_FRAMES),
            attributes: add_attributes(builder, &attributes),
        }
    }

    pub(super) fn to_value(&self) -> Value {
        let attributes = self.attributes.iter().map(|attribute| (attribute.key.as_str(), attribute.value.clone()));
        Value::Map(Attributes::from_iter([
            ("memory_start", Value::Int(self.start as i64)),
            ("memory_limit", Value::Int(self.limit as i64)),
            ("file_offset", Value::Int(self.file_offset as i64)),
            ("filename", self.filename.as_str().into()),
            ("attributes", Value::Map(attributes.collect())),
        ]))
    }

    pub(super) fn from_value(value: &Value) -> Option<Self> {
        let Value::Map(map) = value else { return None };
        let Value::Map(attributes) = map.get("attributes")? else { return None };
        Some(Self {
            start: int(map, "memory_start")? as u64,
            limit: int(map, "memory_limit")? as u64,
            file_offset: int(map, "file_offset")? as u64,
            filename: map.text("filename").unwrap_or_default().to_owned(),
            attributes: attributes.iter().map(|(key, value)| Attribute::new(key, value.clone())).collect(),
        })
    }
}

pub(super) fn int(map: &Attributes, key: &str) -> Option<i64> {
    if let Value::Int(number) = map.get(key)? { Some(*number) } else { None }
}

fn text(attribute: &Attribute) -> Option<&str> {
    match &attribute.value {
        Value::Text(text) if !text.is_empty() => Some(text),
        _ => None,
    }
}

/// pprof does not say which kind a build id is, but a GNU one is hexadecimal and Go's has slashes.
fn build_id_key(build_id: &str) -> Option<&'static str> {
    if build_id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Some(names::GNU_BUILD_ID)
    } else {
        build_id.contains('/').then_some(names::GO_BUILD_ID)
    }
}

/// Symbol servers know GNU ids, and the file hash is the last resort.
fn preferred_build_id(attributes: &[Attribute]) -> Option<&str> {
    [names::OTHER_BUILD_ID, names::GNU_BUILD_ID, names::GO_BUILD_ID, names::FILE_HASH, names::FORMER_FILE_HASH]
        .iter()
        .find_map(|key| attributes.iter().filter(|attribute| attribute.key == *key).find_map(text))
}

/// The file hash is the mark of OpenTelemetry's eBPF profiler, which sends ELF addresses.
fn assumed_address_kind(attributes: &[Attribute]) -> AddressKind {
    let is_hash = |attribute: &Attribute| [names::FILE_HASH, names::FORMER_FILE_HASH].contains(&attribute.key.as_str());
    if attributes.iter().any(is_hash) { AddressKind::Elf } else { AddressKind::Process }
}

fn address_kind_name(kind: AddressKind) -> &'static str {
    match kind {
        AddressKind::Process => "process",
        AddressKind::FileOffset => "file_offset",
        AddressKind::Elf => "elf",
    }
}
