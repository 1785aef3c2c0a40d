use std::net::Ipv4Addr;
use std::thread;

use wire::NameBuf;

use super::*;

fn limiter(rate: u32, slip: u32) -> Limiter {
    Limiter::new(Limits {
        rate,
        slip,
        exempt: "127.9.0.0/16".parse().into_iter().collect(),
        dry_run: false,
        ipv4_prefix_length: 24,
        ipv6_prefix_length: 56,
    })
}

/// Errors to one client, evenly paced.
fn flood(
    limiter: &Limiter,
    client: &str,
    pace: u32,
    seconds: std::ops::Range<u32>,
) -> Vec<Verdict> {
    let (client, mut slip_random) = (client.parse().unwrap(), SlipRandom::default());
    (u64::from(seconds.start) * u64::from(pace)..u64::from(seconds.end) * u64::from(pace))
        .map(|n| {
            limiter.judge(client, RrlClass::Error, Duration::from_secs(n) / pace, &mut slip_random)
        })
        .collect()
}

fn sent(verdicts: &[Verdict]) -> usize {
    verdicts.iter().filter(|verdict| **verdict == Verdict::Send).count()
}

#[test]
fn a_flood_of_any_length_gets_the_rate_even_as_the_clock_wraps() {
    for (start, seconds) in [(0, 2), (5, 3), (17_590, 10)] {
        let sent = sent(&flood(&limiter(200, 2), "127.0.0.1", 5000, start..start + seconds));
        assert!(sent.abs_diff(200 * seconds as usize) <= 2, "{sent} in {seconds} s");
    }
}

#[test]
fn a_client_at_the_rate_or_exempt_is_never_limited() {
    assert_eq!(sent(&flood(&limiter(200, 2), "127.0.0.1", 200, 0..20)), 4000);
    assert_eq!(sent(&flood(&limiter(1, 2), "127.0.0.1", 1, 0..20)), 20);
    assert_eq!(sent(&flood(&limiter(1, 2), "127.9.0.1", 100, 0..1)), 100);
}

#[test]
fn the_rate_holds_over_all_threads() {
    let (limiter, client) = (limiter(1000, 2), Ipv4Addr::LOCALHOST.into());
    let judge =
        || limiter.judge(client, RrlClass::Error, Duration::ZERO, &mut SlipRandom::default());
    let work = || (0..2000).filter(|_| judge() == Verdict::Send).count();
    let sent =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(work)).map(|t| t.join().unwrap()));
    assert_eq!(sent.iter().sum::<usize>(), 1000);
}

#[test]
fn one_in_slip_is_truncated_at_random() {
    let slips = |slip| -> Vec<bool> {
        let verdicts = flood(&limiter(1, slip), "127.0.0.1", 20_000, 0..1);
        verdicts[1..].iter().map(|v| matches!(v, Verdict::Limit { slips: true, .. })).collect()
    };
    for (slip, wanted, margin) in [(0, 0.0, 0.0), (1, 1.0, 0.0), (2, 0.5, 0.03), (5, 0.2, 0.03)] {
        let slips = slips(slip);
        let share = slips.iter().filter(|slips| **slips).count() as f64 / slips.len() as f64;
        assert!((share - wanted).abs() <= margin, "{share} at slip {slip}");
    }
    assert_ne!(slips(2), slips(2));
}

#[test]
fn limiting_begins_once_and_ends_after_the_flood() {
    let limiter = limiter(10, 2);
    let began: Vec<Stream> = (flood(&limiter, "::1", 100, 0..5).iter())
        .filter_map(
            |verdict| if let Verdict::Limit { began, .. } = verdict { *began } else { None },
        )
        .collect();
    assert_eq!(began.len(), 1);
    limiter.sweep(Duration::from_secs(5));
    assert!(limiter.is_limiting(began[0], Duration::from_secs(5)));
    assert!(!limiter.is_limiting(began[0], Duration::from_secs(7)));
    limiter.sweep(Duration::from_secs(7));
    let after_the_wrap = Duration::from_secs(5) + Duration::from_nanos(1 << 44);
    assert!(!limiter.is_limiting(began[0], after_the_wrap));
}

#[test]
fn streams_are_told_apart_by_prefix_and_likeness_but_not_case() {
    let limiter = limiter(1, 2);
    let [lower, upper] = ["a.org", "A.ORG"].map(|name| name.parse::<NameBuf>().unwrap());
    for (client, like, is_new) in [
        ("127.0.0.1", RrlClass::Denial(&lower), true),
        ("127.0.0.200", RrlClass::Denial(&upper), false),
        ("127.0.1.1", RrlClass::Denial(&lower), true),
        ("127.0.0.1", RrlClass::Referral(&lower), true),
        ("127.0.0.1", RrlClass::Answer(&lower, Rtype::A), true),
        ("127.0.0.1", RrlClass::Answer(&lower, Rtype::MX), true),
        ("2001:db8:0:100::1", RrlClass::Error, true),
        ("2001:db8:0:1ff::2", RrlClass::Error, false),
        ("2001:db8:0:200::1", RrlClass::Error, true),
    ] {
        let (client, mut slip_random) = (client.parse().unwrap(), SlipRandom::default());
        let verdict = limiter.judge(client, like, Duration::ZERO, &mut slip_random);
        assert_eq!(verdict == Verdict::Send, is_new, "{client} {like:?}");
    }
}

#[test]
fn a_crowd_neither_limits_a_quiet_client_nor_frees_a_loud_one() {
    let (limiter, mut slip_random) = (limiter(5, 2), SlipRandom::default());
    let mut is_sent = |client: u32, now| {
        let client = Ipv4Addr::from_bits(client << 8).into();
        limiter.judge(client, RrlClass::Error, now, &mut slip_random) == Verdict::Send
    };
    let mut loud = 0;
    for step in 0..200_000 {
        let now = Duration::from_micros(u64::from(step) * 10);
        is_sent(100 + step, now);
        loud += u32::from(step % 100 == 0 && is_sent(1, now));
        assert!(step % 25_000 != 0 || is_sent(2, now));
    }
    assert!((9..=12).contains(&loud), "{loud}");
}

#[test]
fn a_slipped_reply_is_no_larger_than_its_query() {
    let query = b"\0\x07\0\0\0\x01\0\0\0\0\0\x01\x01A\0\0\x01\0\x01\0\0\x29\x10\0\0\x01\x80\0\0\0";
    let mut out = [0x84; 512];
    let len = slip(&Query::parse(query).unwrap(), Rcode::BADVERS, 1232, &mut out);
    let slipped =
        b"\0\x07\x86\x84\0\x01\0\0\0\0\0\x01\x01A\0\0\x01\0\x01\0\0\x29\x04\xd0\x01\0\x80\0\0\0";
    assert_eq!(out[..len], *slipped);
    for cut in Header::LEN..query.len() {
        assert!(slip(&Query::parse(&query[..cut]).unwrap(), Rcode::FORMERR, 1232, &mut out) <= cut);
    }
}
