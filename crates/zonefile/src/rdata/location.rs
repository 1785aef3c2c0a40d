//! The text form of LOC (RFC 1876 §3).

use std::io::Write;

use super::number;
use super::parse::{Cause, Fields};

/// The equator and the prime meridian. Angles count thousandths of an arc second from here.
const ZERO_ANGLE: u32 = 1 << 31;
/// Altitudes count centimetres from 100 km below the reference spheroid.
const ZERO_ALTITUDE: i64 = 10_000_000;
/// A size of 1 m, known to within 10 km across and 10 m in height.
const DEFAULT_SIZES: [u8; 3] = [0x12, 0x16, 0x13];

impl Fields<'_> {
    pub(super) fn location(&mut self) -> Result<(), Cause> {
        let latitude = self.angle(90, "N", "S")?;
        let longitude = self.angle(180, "E", "W")?;
        let altitude = self.read(|text| {
            let height = match text {
                [b'-', depth @ ..] => -i64::try_from(centimetres(depth)?).ok()?,
                [b'+', height @ ..] | height => centimetres(height)?.try_into().ok()?,
            };
            u32::try_from(height.checked_add(ZERO_ALTITUDE)?).ok()
        })?;
        let mut sizes = DEFAULT_SIZES;
        for size in &mut sizes {
            if self.peek().is_some() {
                *size = self.read(|text| {
                    let length = centimetres(text).filter(|&length| length <= 9_000_000_000)?;
                    let exponent = length.checked_ilog10().unwrap_or(0);
                    Some(((length / 10u64.pow(exponent)) << 4) as u8 | exponent as u8)
                })?;
            }
        }
        self.out.push(0);
        self.out.extend(sizes);
        self.out.extend([latitude, longitude, altitude].map(u32::to_be_bytes).as_flattened());
        Ok(())
    }

    /// `degrees [minutes [seconds]] hemisphere`
    fn angle(&mut self, most: u64, positive: &str, negative: &str) -> Result<u32, Cause> {
        let mut parts = [(0, most + 1, 3_600_000), (0, 60, 60_000), (3, 60_000, 1)].into_iter();
        let mut angle = 0;
        loop {
            let (decimals, limit, unit) = parts.next().unwrap_or_default();
            angle +=
                unit * self.read(|text| decimal(text, decimals).filter(|&part| part < limit))?;
            if self.skip(positive) {
                return Ok(ZERO_ANGLE + angle as u32);
            } else if self.skip(negative) {
                return Ok(ZERO_ANGLE - angle as u32);
            }
        }
    }
}

fn centimetres(metres: &[u8]) -> Option<u64> {
    match metres {
        [digits @ .., b'm' | b'M'] | digits => decimal(digits, 2),
    }
}

/// A number with up to `decimals` places, times ten to that power.
fn decimal(text: &[u8], decimals: u32) -> Option<u64> {
    let mut parts = text.splitn(2, |&byte| byte == b'.');
    let (whole, fraction) = (parts.next()?, parts.next().unwrap_or_default());
    let missing = decimals.checked_sub(fraction.len().try_into().ok()?)?;
    let whole: u32 = if whole.is_empty() && !fraction.is_empty() { 0 } else { number(whole)? };
    let fraction: u64 = if fraction.is_empty() { 0 } else { number(fraction)? };
    Some(u64::from(whole) * 10u64.pow(decimals) + fraction * 10u64.pow(missing))
}

/// Only version 0 has a text form.
pub(super) fn print(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (&[[0, sizes @ ..], latitude, longitude, altitude], []) = bytes.as_chunks::<4>() else {
        return None;
    };
    for (angle, positive, negative) in [(latitude, 'N', 'S'), (longitude, 'E', 'W')] {
        let angle = u32::from_be_bytes(angle);
        let side = if angle < ZERO_ANGLE { negative } else { positive };
        let angle = angle.abs_diff(ZERO_ANGLE);
        let (degrees, minutes, seconds) =
            (angle / 3_600_000, angle / 60_000 % 60, angle / 1000 % 60);
        write!(out, "{degrees} {minutes} {seconds}.{:03} {side} ", angle % 1000).ok()?;
    }
    let height = i64::from(u32::from_be_bytes(altitude)) - ZERO_ALTITUDE;
    let sign = if height < 0 { "-" } else { "" };
    write!(out, "{sign}{}.{:02}m", height.abs() / 100, height.abs() % 100).ok()?;
    for size in sizes {
        match u64::from(size >> 4) * 10u64.pow((size & 15).into()) {
            length @ 1..100 => write!(out, " 0.{length:02}m").ok()?,
            length => write!(out, " {}m", length / 100).ok()?,
        }
    }
    Some(())
}
