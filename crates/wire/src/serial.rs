//! Serial number arithmetic (RFC 1982).

use std::cmp::Ordering;
use std::fmt;

/// A zone's serial, or a signature's time. Two values half the circle apart have no order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Serial(pub u32);

impl Serial {
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

impl PartialOrd for Serial {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let ahead = self.0.wrapping_sub(other.0).cast_signed();
        (ahead != i32::MIN).then(|| ahead.cmp(&0))
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_wraps_round_and_is_partial() {
        assert!(Serial(5) > Serial(4_294_967_290));
        assert_eq!(Serial(u32::MAX).next(), Serial(0));
        assert_eq!(Serial(0).partial_cmp(&Serial(1 << 31)), None);
    }
}
