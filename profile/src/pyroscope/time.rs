//! The parameters `from` and `until` of `/ingest`.
//!
//! The server takes what it cannot read for the present. Here that is an error, since the time would be wrong.

use jiff::civil::Date;

use super::SECOND;

const DAY: i64 = 86_400 * SECOND;

/// Nanoseconds since the Unix epoch, if the text is a time that 64 bits can hold.
pub(super) fn parse(text: &str, now_nanos: i64) -> Option<i64> {
    if let Some(offset) = text.strip_prefix("now") {
        // A `+` that was not percent-encoded arrives as a space.
        let (sign, length) = offset.strip_prefix('-').map_or((1, offset.trim_start_matches(['+', ' '])), |l| (-1, l));
        return now_nanos.checked_add(sign * duration(length)?).filter(|time| *time >= 0);
    }
    if let Some((seconds, fraction)) = text.split_once('.') {
        return digits(seconds)?.checked_mul(SECOND)?.checked_add(digits(&format!("{fraction:0<9.9}"))?);
    }
    let number = digits(text)?;
    match text.len() {
        8 => date(number).or(number.checked_mul(SECOND)),
        13 => number.checked_mul(1_000_000),
        16 => number.checked_mul(1_000),
        19 => Some(number),
        _ => number.checked_mul(SECOND),
    }
}

fn digits(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

/// `1h30m`. A unit is known by how it starts.
fn duration(mut text: &str) -> Option<i64> {
    const UNITS: [(&str, i64); 8] = [
        ("s", SECOND),
        ("mon", 30 * DAY),
        ("M", 30 * DAY),
        ("m", 60 * SECOND),
        ("h", 3600 * SECOND),
        ("d", DAY),
        ("w", 7 * DAY),
        ("y", 365 * DAY),
    ];
    let mut total = 0i64;
    while !text.is_empty() {
        let (count, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let (_, unit) = UNITS.iter().find(|(start, _)| rest.starts_with(start))?;
        total = total.checked_add(digits(count)?.checked_mul(*unit)?)?;
        text = rest.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    }
    Some(total)
}

/// Midnight UTC of `YYYYMMDD`.
fn date(number: i64) -> Option<i64> {
    let date = Date::new((number / 10_000) as i16, (number / 100 % 100) as i8, (number % 100) as i8).ok()?;
    i64::try_from(date.duration_since(Date::constant(1970, 1, 1)).as_nanos()).ok().filter(|nanos| *nanos >= 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_709_251_200 * SECOND;

    #[test]
    fn the_unit_follows_from_the_digits() {
        for text in ["1709251200", "1709251200000", "1709251200000000", "1709251200000000000", "20240301", "now"] {
            assert_eq!(parse(text, NOW), Some(NOW), "{text}");
        }
        assert_eq!(parse("1709251200.25", 0), Some(NOW + SECOND / 4));
        for no_date in [20_241_301, 20_230_229, 19_691_231, 99_991_231] {
            assert_eq!(parse(&no_date.to_string(), 0), Some(no_date * SECOND));
        }
    }

    #[test]
    fn offsets_count_from_now() {
        assert_eq!(parse("now-1h30min", NOW), Some(NOW - 5400 * SECOND));
        assert_eq!(parse("now 10s", NOW), Some(NOW + 10 * SECOND));
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in ["yesterday", "-5", "now-h", "now-5", "now-999y", "170925120000", "9999999999999999999", "1.é"] {
            assert_eq!(parse(text, NOW), None, "{text}");
        }
    }
}
