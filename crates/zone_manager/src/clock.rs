//! The time that the signer goes by. After a jump of the wall clock, nobody knows whether the old
//! time or the new one is right.

use dnssec::{INCEPTION_OFFSET, Policy, Time};

/// The two clocks are read apart, and each is rounded.
const MAX_DRIFT: u64 = 2;
/// Signatures begin so long before they are made that a smaller jump cannot spoil them.
const MAX_HARMLESS_JUMP: u64 = INCEPTION_OFFSET as u64 * 5 / 6;
/// For so long, a jump ahead is ignored, in case it is taken back.
const IGNORE_SECONDS: u32 = 600;
/// After so long, the new time counts as right.
const DOUBT_SECONDS: u32 = 86_400;
/// A signature that is good under both times can be replayed for that much longer.
pub(crate) const MAX_SPAN: u32 = 366 * 86_400;
/// The start of 2026. A clock that shows less has been reset.
pub(crate) const EARLIEST_TIME: Time = Time(1_767_225_600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SignerTime {
    pub(crate) now: Time,
    /// By how many seconds the true time may be later.
    pub(crate) span: u32,
    /// When the clock was last set.
    pub(crate) set_at: Time,
    /// A jump that is still in doubt, in seconds.
    pub(crate) jump: Option<i64>,
}

#[derive(Clone, Default)]
pub(crate) struct ClockWatch {
    /// Unix time less steady time.
    trusted_offset: Option<i64>,
    set_at: i64,
    /// A steady time.
    doubted_since: Option<u32>,
    /// What [`ClockWatch::has_changed`] last saw.
    reported: Option<(i64, bool, bool)>,
}

impl ClockWatch {
    pub(crate) fn read(&mut self, wall: Time, steady: u32) -> SignerTime {
        let offset = wall.0 - i64::from(steady);
        let trusted = Time(*self.trusted_offset.get_or_insert(offset) + i64::from(steady));
        let jump = wall.0 - trusted.0;
        let doubted_for = steady - self.doubted_since.unwrap_or(steady).min(steady);
        let is_harmless = jump.unsigned_abs() <= MAX_HARMLESS_JUMP;
        if is_harmless
            || trusted < EARLIEST_TIME
            || (doubted_for >= DOUBT_SECONDS && wall >= EARLIEST_TIME)
        {
            if jump.unsigned_abs() > MAX_DRIFT || self.doubted_since.is_some() {
                self.accept(wall, steady);
            }
            return SignerTime { now: wall, span: 0, set_at: Time(self.set_at), jump: None };
        }
        self.doubted_since.get_or_insert(steady);
        let span = u32::try_from(jump.abs())
            .ok()
            .filter(|&span| span <= MAX_SPAN && wall >= EARLIEST_TIME);
        let (now, span) = match span {
            Some(span) if jump < 0 || doubted_for >= IGNORE_SECONDS => (wall.min(trusted), span),
            _ => (trusted, 0),
        };
        SignerTime { now, span, set_at: Time(self.set_at), jump: Some(jump) }
    }

    pub(crate) fn accept(&mut self, wall: Time, steady: u32) {
        self.trusted_offset = Some(wall.0 - i64::from(steady));
        (self.set_at, self.doubted_since) = (wall.0, None);
    }

    /// Whether timers that were set before the last call are wrong now.
    pub(crate) fn has_changed(&mut self, time: SignerTime) -> bool {
        let phase = (time.set_at.0, time.jump.is_some(), time.span > 0);
        self.reported.replace(phase).unwrap_or_default() != phase
    }
}

impl SignerTime {
    /// `policy`, with signatures that last as long by the later time as by the earlier.
    pub(crate) fn widen(self, mut policy: Policy) -> Policy {
        policy.lifetime = policy.lifetime.saturating_add(self.span);
        policy.refresh = policy.refresh.saturating_add(self.span);
        policy
    }

    pub(crate) fn problem(self) -> Option<String> {
        let jump = self.jump?;
        let size = humantime::format_duration(std::time::Duration::from_secs(jump.unsigned_abs()));
        let direction = if jump > 0 { "ahead" } else { "back" };
        Some(format!(
            "the clock has jumped {direction} by {size}, so key steps are held for a day, and no \
             signature is made that the earlier time would reject; mend the clock, or if it is \
             right now, run `zonecast ctl approve`"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Time = Time(1_800_000_000);
    const MONTH: u32 = 30 * 86_400;

    #[test]
    fn a_jump_ahead_is_ignored_then_spanned_then_accepted() {
        let mut watch = ClockWatch::default();
        watch.read(START, 0);
        let mut read = |steady| {
            let time = watch.read(START + MONTH + steady, steady);
            (time.now - steady, time.span, time.jump.is_some())
        };
        assert_eq!(read(10), (START, 0, true));
        assert_eq!(read(700), (START, MONTH, true));
        assert_eq!(read(90_000), (START + MONTH, 0, false));
    }

    #[test]
    fn a_clock_that_comes_back_is_trusted_and_restarts_the_waits() {
        let mut watch = ClockWatch::default();
        let first = watch.read(START, 0);
        assert!(!watch.has_changed(first));
        watch.read(START + MONTH, 5);
        let back = watch.read(START + 9, 9);
        assert_eq!((back.now, back.set_at, back.jump), (START + 9, START + 9, None));
        assert!(watch.has_changed(back) && !watch.has_changed(back));
    }

    #[test]
    fn a_reset_clock_is_never_trusted_and_its_correction_always_is() {
        let mut watch = ClockWatch::default();
        watch.read(START, 0);
        watch.read(Time(1), 1);
        assert_eq!(watch.read(Time(200_000), 200_000).now, START + 200_000);
        let mut watch = ClockWatch::default();
        watch.read(Time(0), 0);
        assert_eq!(watch.read(START, 1).jump, None);
    }
}
