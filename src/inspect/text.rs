//! `inspect`'s report for people. Every cell passes through [`table`], which escapes it.

use std::cmp::Reverse;
use std::fmt::{self, Formatter};

use super::facts::{Facts, Label, Mapping, Report, Top};
use crate::flame::format_value;
use crate::terminal::escape;

/// How many comments, labels or mappings are shown. `--json` has them all.
const MAX_ROWS: usize = 8;
const MAX_VALUES_PER_LABEL: usize = 3;
/// One long name must not push every row of its column aside. The path of Debian's dynamic loader fits.
const MAX_PADDING: usize = 48;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let size = |bytes: usize| format_value(bytes as i64, "bytes");
        let packing = match self.compression {
            Some(codec) => format!("{} with {codec}, {} without", size(self.bytes), size(self.uncompressed_bytes)),
            None => format!("{}, not compressed", size(self.bytes)),
        };
        let mut rows = vec![
            ["Input".to_owned(), self.input.clone()],
            ["Format".to_owned(), self.format_description.to_owned()],
            ["Size".to_owned(), packing],
        ];
        for facts in &self.profiles {
            if self.profile_count > 1 {
                table(f, "<<", std::mem::take(&mut rows))?;
                writeln!(f)?;
                rows.push(["Profile".to_owned(), format!("{} of {}", facts.number, self.profile_count)]);
            }
            rows.extend(facts.outline().into_iter().map(|(name, value)| [name.to_owned(), value]));
            table(f, "<<", std::mem::take(&mut rows))?;
            facts.sample_types(f)?;
            labels(f, &facts.labels, &facts.top)?;
            mappings(f, &facts.mappings)?;
            functions(f, &facts.top)?;
            for (position, note) in facts.notes.iter().enumerate() {
                writeln!(f, "{}{note}", if position == 0 { "\n" } else { "" })?;
            }
        }
        Ok(())
    }
}

impl Facts {
    fn outline(&self) -> Vec<(&'static str, String)> {
        let mut rows = Vec::new();
        for (position, (key, value)) in self.resource.iter().enumerate() {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            rows.push((if position == 0 { "Resource" } else { "" }, format!("{key}={value}")));
        }
        rows.push(("Kind", self.kind.clone()));
        let window = match (&self.start, self.duration_nanos.map(|nanos| format_value(nanos, "nanoseconds"))) {
            (Some(start), Some(length)) => format!("{length} from {start}"),
            (Some(start), None) => format!("{start}, with no duration"),
            (None, Some(length)) => length,
            (None, None) => "not recorded".to_owned(),
        };
        rows.push(("Window", window));
        rows.extend(self.period.as_ref().map(|period| {
            let of = if period.r#type.is_empty() { "" } else { " of " };
            ("Period", format!("{}{of}{}", format_value(period.value, &period.unit), period.r#type))
        }));
        let mut samples = count(self.samples);
        for (number, what) in [(self.samples_with_timestamp, "a timestamp"), (self.samples_with_span, "a span")] {
            samples.extend((number > 0).then(|| format!(", {} with {what}", count(number))));
        }
        rows.push(("Samples", samples));
        rows.extend(self.comments.iter().take(MAX_ROWS).map(|comment| ("Comment", comment.clone())));
        rows.extend((self.comments.len() > MAX_ROWS).then(|| ("", more(self.comments.len()))));
        rows
    }

    fn sample_types(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rows = self.sample_types.iter().map(|column| {
            [
                column.r#type.clone(),
                column.unit.clone(),
                format_value(column.total, &column.unit),
                column.temporality.unwrap_or("unknown").to_owned(),
            ]
        });
        section(f, "<<><", ["Sample type", "Unit", "Total", "Temporality"], rows)
    }
}

fn labels(f: &mut Formatter<'_>, labels: &[Label], top: &Top) -> fmt::Result {
    let rows = labels.iter().take(MAX_ROWS).map(|label| {
        let values = label.values.iter().take(MAX_VALUES_PER_LABEL);
        let values: Vec<_> = values.map(|one| format!("{} ({})", one.value, share(one.total, top))).collect();
        [label.key.clone(), count(label.samples), count(label.value_count), values.join(", ")]
    });
    section(f, "<>><", ["Label", "Samples", "Values", &format!("Largest by {}", top.r#type)], rows)?;
    rest(f, labels.len())
}

fn mappings(f: &mut Formatter<'_>, mappings: &[Mapping]) -> fmt::Result {
    let mut busiest: Vec<_> = mappings.iter().collect();
    busiest.sort_by_key(|mapping| Reverse(mapping.locations));
    let rows = busiest.into_iter().take(MAX_ROWS).map(|mapping| {
        [
            if mapping.file.is_empty() { "-".to_owned() } else { mapping.file.clone() },
            format!("{}-{}", mapping.start, mapping.limit),
            format!("{} of {}", count(mapping.named_locations), count(mapping.locations)),
            mapping.build_id.clone().unwrap_or_else(|| "-".to_owned()),
        ]
    });
    section(f, "<<><", ["Mapping", "Addresses", "Named", "Build id"], rows)?;
    rest(f, mappings.len())
}

fn functions(f: &mut Formatter<'_>, top: &Top) -> fmt::Result {
    let rows = top.functions.iter().map(|row| {
        let value = |value| format_value(value, &top.unit);
        [value(row.own), share(row.own, top), value(row.total), share(row.total, top), row.name.clone()]
    });
    let title = format!("Function ({} of {}, by {})", top.functions.len(), count(top.function_count), top.r#type);
    section(f, ">>>><", ["Self", "%", "Total", "%", &title], rows)
}

fn share(value: i64, top: &Top) -> String {
    format!("{:.1}%", 100.0 * value as f64 / top.magnitude.max(1) as f64)
}

fn count(number: usize) -> String {
    format_value(number as i64, "count")
}

fn more(all: usize) -> String {
    format!("and {} more, which --json shows", count(all - MAX_ROWS))
}

fn rest(f: &mut Formatter<'_>, all: usize) -> fmt::Result {
    if all > MAX_ROWS { writeln!(f, "{}", more(all)) } else { Ok(()) }
}

/// A table under its heading, or nothing if it has no rows.
fn section<const N: usize>(
    f: &mut Formatter<'_>,
    alignments: &str,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    if rows.len() == 1 { Ok(()) } else { writeln!(f).and_then(|()| table(f, alignments, rows)) }
}

/// `alignments` has `<` or `>` for each column.
fn table<const N: usize>(f: &mut Formatter<'_>, alignments: &str, rows: Vec<[String; N]>) -> fmt::Result {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| escape(cell.as_bytes()))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_PADDING);
    let widths: [usize; N] = std::array::from_fn(width);
    for row in &rows {
        let cells = row.iter().zip(widths).zip(alignments.chars()).map(|((cell, width), alignment)| match alignment {
            '>' => format!("{cell:>width$}"),
            _ => format!("{cell:<width$}"),
        });
        writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}
