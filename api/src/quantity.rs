//! Quantities such as `250m`, `1.5Gi` and `2e3`, parsed exactly.
//!
//! An [`Amount`] is a whole number of billionths, so no rounding creeps in as it would with
//! floating point. It remembers which family of suffixes it was written in, and prints in the
//! canonical form of that family: no fraction, and the largest suffix that fits.
//!
//! Left out: upstream keeps decimal amounts beyond 2^63; they are capped here.

use std::{fmt, ops::Add, str::FromStr};

use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString};

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const MAX_NANOS: i128 = i64::MAX as i128 * NANOS_PER_UNIT;
/// The longest text that is parsed.
const MAX_TEXT_BYTES: usize = 64;
/// Each is a thousand times the one before, from a billionth.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Each is 1024 times the one before, from one.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// A parsed quantity. Two are equal if they are as large, however they were written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// Text that is not a quantity.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity; write a number with an optional suffix, such as 250m, 2 or 64Mi")]
pub struct Error(String);

/// A number of pods, given outright or as a percentage of `whole`.
pub fn portion(amount: &IntOrString, whole: i32, round_up: bool) -> i32 {
    let percent: u32 = match amount {
        IntOrString::Int(pods) => return (*pods).max(0),
        IntOrString::String(text) => text.trim_end_matches('%').parse().unwrap_or(0),
    };
    let hundredths = i64::from(percent) * i64::from(whole) + if round_up { 99 } else { 0 };
    i32::try_from(hundredths / 100).unwrap_or(i32::MAX)
}

impl Amount {
    /// So many thousandths.
    pub fn from_milli(milli: i64) -> Self {
        Self {
            nanos: i128::from(milli) * (NANOS_PER_UNIT / 1000),
            notation: Notation::Decimal,
        }
    }

    /// The amount in thousandths, rounded away from zero: the unit of CPU.
    pub fn milli(&self) -> i64 {
        self.in_units_of(NANOS_PER_UNIT / 1000)
    }

    /// The amount as a whole number, rounded away from zero: the unit of memory.
    pub fn value(&self) -> i64 {
        self.in_units_of(NANOS_PER_UNIT)
    }

    fn in_units_of(&self, nanos: i128) -> i64 {
        let size = (self.nanos.abs() + nanos - 1) / nanos;
        i64::try_from(size).unwrap_or(i64::MAX) * if self.nanos < 0 { -1 } else { 1 }
    }

    fn parse(text: &str) -> Option<Self> {
        let negative = text.starts_with('-');
        let text = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

        let place = |suffixes: &[&str]| (0..).zip(suffixes).find(|s| *s.1 == suffix).map(|s| s.0);
        let (notation, twos, tens) = if let Some(place) = place(&DECIMAL_SUFFIXES) {
            (Notation::Decimal, 0, 3 * place)
        } else if let Some(place) = place(&BINARY_SUFFIXES) {
            (Notation::Binary, 10 * place, 9)
        } else {
            let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
            (Notation::Exponent, 0, i64::from(exponent) + 9)
        };
        let tens = tens - fraction.len() as i64;
        let scale = 10_u128.saturating_pow(u32::try_from(tens.abs()).ok()?);
        let size = if tens >= 0 {
            digits.saturating_mul(1 << twos).saturating_mul(scale)
        } else {
            digits.checked_mul(1 << twos)?.div_ceil(scale)
        };
        let size = i128::try_from(size).unwrap_or(MAX_NANOS).min(MAX_NANOS);
        let nanos = if negative { -size } else { size };
        Some(Self { nanos, notation })
    }
}

impl FromStr for Amount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let short = Some(text).filter(|text| text.len() <= MAX_TEXT_BYTES);
        let amount = short.and_then(Self::parse);
        amount.ok_or_else(|| Error(text.chars().take(MAX_TEXT_BYTES).collect()))
    }
}

impl TryFrom<&Quantity> for Amount {
    type Error = Error;

    fn try_from(quantity: &Quantity) -> Result<Self, Error> {
        quantity.0.parse()
    }
}

impl From<Amount> for Quantity {
    fn from(amount: Amount) -> Self {
        Self(amount.to_string())
    }
}

/// A sum is written in the notation of its first part that is not zero.
impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let nanos = (self.nanos + other.nanos).clamp(-MAX_NANOS, MAX_NANOS);
        let notation = if self.nanos == 0 { other } else { self }.notation;
        Self { nanos, notation }
    }
}

impl PartialEq for Amount {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl PartialOrd for Amount {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        self.nanos.partial_cmp(&other.nanos)
    }
}

/// Divides by `base` as often as that is exact and a suffix remains. Returns what is left and the
/// suffix's index.
fn reduce(mut number: i128, base: i128, suffixes: &[&str]) -> (i128, usize) {
    let mut place = 0;
    while number % base == 0 && place + 1 < suffixes.len() {
        number /= base;
        place += 1;
    }
    (number, place)
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        let (units, whole) = (
            self.nanos / NANOS_PER_UNIT,
            self.nanos % NANOS_PER_UNIT == 0,
        );
        if self.notation == Notation::Binary && whole && units.abs() >= 1024 {
            let (number, place) = reduce(units, 1024, &BINARY_SUFFIXES);
            return write!(f, "{number}{}", BINARY_SUFFIXES[place]);
        }
        let (number, place) = reduce(self.nanos, 1000, &DECIMAL_SUFFIXES);
        match (self.notation, 3 * place as i64 - 9) {
            (Notation::Exponent, exponent) if exponent != 0 => write!(f, "{number}e{exponent}"),
            _ => write!(f, "{number}{}", DECIMAL_SUFFIXES[place]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_exact_and_print_canonically() {
        for (text, milli, value, canonical) in [
            ("0", 0, 0, "0"),
            ("0.1", 100, 1, "100m"),
            (".5", 500, 1, "500m"),
            ("1500m", 1500, 2, "1500m"),
            ("+2000", 2_000_000, 2000, "2k"),
            ("-1.5", -1500, -2, "-1500m"),
            ("1.5Gi", 1_610_612_736_000, 1_610_612_736, "1536Mi"),
            ("1024Ki", 1_048_576_000, 1_048_576, "1Mi"),
            ("0.5Ki", 512_000, 512, "512"),
            ("12e3", 12_000_000, 12_000, "12e3"),
            ("1E", i64::MAX, 1_000_000_000_000_000_000, "1E"),
            ("1e-99", 1, 1, "1e-9"),
            ("9Ei", i64::MAX, i64::MAX, "9223372036854775807"),
        ] {
            let amount: Amount = text.parse().unwrap();
            let seen = (amount.milli(), amount.value(), amount.to_string());
            assert_eq!(seen, (milli, value, canonical.into()), "{text}");
        }
    }

    #[test]
    fn malformed_quantities_are_refused() {
        for text in [
            "",
            "Mi",
            "1mb",
            "1K",
            "1 Mi",
            "1.2.3",
            "1e",
            "--1",
            "1e1.5",
            "1e99999999999",
        ] {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
    }
}
